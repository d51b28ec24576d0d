"""A recipe knows how a wheel of its name finds its library, whoever built the wheel."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from hipbuild.checks.subject import Subject
from hipbuild.checks.torch_fit import passed_over_by_loader
from hipbuild.interpreter import Torch
from hipbuild.recipe import Circumstances, choose_options, load_scripts, recipe_named, resolve


def with_recipe_of_its_name(
    subject: Subject, torch: Torch | None, recipe_dirs: Sequence[Path]
) -> Subject:
    if not (subject.wheel and (version := subject.wheel.version)):
        return subject
    if not (file := recipe_named(subject.wheel.name, recipe_dirs)):
        return subject
    given = Circumstances(
        targets=tuple(subject.targets),
        options=choose_options(file.recipe, {}),
        hip=None,
        version=lambda: version,
    )
    recipe = resolve(file.recipe, given)
    if file.recipe.kind != "wheel" or (subject.targets and not recipe.verify.patterns):
        return subject  # It was built in another way than the recipe's.
    subject = replace(subject, promises=recipe.verify, scripts=load_scripts(file, recipe.checks))
    return replace(subject, passed_over=passed_over_by_loader(subject, torch))
