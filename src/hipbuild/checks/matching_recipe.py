"""Apply a recipe's checks to a wheel of the same name that was built elsewhere.

A recipe's `[verify]` table says which library the package loads for each HIP version, and that is
the same whoever built the wheel.
"""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from hipbuild.checks.artifact import OpenArtifact
from hipbuild.checks.loading.torch import unselected_libraries
from hipbuild.recipe.lookup import recipe_named
from hipbuild.recipe.options import choose_options
from hipbuild.recipe.resolve import Conditions, resolve
from hipbuild.recipe.scripts import load_scripts
from hipbuild.rocm.torch.installed import Torch


def with_matching_recipe(
    artifact: OpenArtifact, torch: Torch | None, recipe_dirs: Sequence[Path]
) -> OpenArtifact:
    """Return the wheel with the `[verify]` table and checks of the recipe of the same name.

    The artifact is returned unchanged if no recipe applies.
    """
    wheel = artifact.wheel
    if not (wheel and wheel.version):
        return artifact
    version = wheel.version
    file = recipe_named(wheel.name, recipe_dirs)
    if not file:
        return artifact
    conditions = Conditions(
        targets=tuple(artifact.targets),
        options=choose_options(file.recipe, {}),
        hip=None,
        version=lambda: version,
    )
    recipe = resolve(file.recipe, conditions)
    if file.recipe.kind != "wheel" or (artifact.targets and not recipe.verify.patterns):
        return artifact  # The wheel was not built the way that the recipe builds it.
    artifact = replace(
        artifact, verify_table=recipe.verify, scripts=load_scripts(file, recipe.checks)
    )
    return replace(artifact, unselected=unselected_libraries(artifact, torch))
