"""A recipe knows how a wheel of its name finds its library, whoever built the wheel."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from hipbuild.checks.artifact import OpenArtifact
from hipbuild.checks.loading.torch import passed_over_by_loader
from hipbuild.recipe.lookup import recipe_named
from hipbuild.recipe.options import choose_options
from hipbuild.recipe.resolve import Conditions, resolve
from hipbuild.recipe.scripts import load_scripts
from hipbuild.rocm.torch.installed import Torch


def with_recipe_of_its_name(
    artifact: OpenArtifact, torch: Torch | None, recipe_dirs: Sequence[Path]
) -> OpenArtifact:
    """Return a wheel with the promises and the checks of the recipe of its name, if one fits."""
    wheel = artifact.wheel
    if not (wheel and wheel.version):
        return artifact
    file, version = recipe_named(wheel.name, recipe_dirs), wheel.version
    if not file:
        return artifact
    given = Conditions(
        targets=tuple(artifact.targets),
        options=choose_options(file.recipe, {}),
        hip=None,
        version=lambda: version,
    )
    recipe = resolve(file.recipe, given)
    if file.recipe.kind != "wheel" or (artifact.targets and not recipe.verify.patterns):
        return artifact  # It was built in another way than the recipe's.
    artifact = replace(artifact, promises=recipe.verify, scripts=load_scripts(file, recipe.checks))
    return replace(artifact, passed_over=passed_over_by_loader(artifact, torch))
