"""Name each cell of a project's build matrix: one combination of targets, options and versions.

A cell has the same name on every machine and checkout, so the wheelhouse can tell when separate
runs have together built the whole matrix.
"""

import itertools
import os
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass

from hipbuild.base import files
from hipbuild.base.errors import HipbuildError
from hipbuild.base.records import digest_of
from hipbuild.base.redaction import redact
from hipbuild.base.settings.forms import MatrixEntry
from hipbuild.base.settings.model import Settings
from hipbuild.builder.matrix.expand import axis_values, combinations, target_groups
from hipbuild.builder.plan.spec import BuildSpec
from hipbuild.gpu.targets.target import Target
from hipbuild.recipe.lookup import RecipeFile, known_version, recipe_for_argument
from hipbuild.recipe.model import OptionValue, Source
from hipbuild.recipe.options import choose_options

_AXES = ("rocm", "python", "torch", "image")
_BUILD_STEPS = ("requires", "precompile", "clean", "cmake", "make", "wheel", "binary", "override")


@dataclass(frozen=True)
class Cell:
    """One build in hipbuild.toml's matrix for a given recipe and source."""

    name: str
    """The cell's targets and a hash of its options and axes, such as "gfx90a 1a2b3c4d"."""
    targets: tuple[Target, ...]
    options: Mapping[str, OptionValue]
    axes: Mapping[str, str | None]
    """The cell's ROCm, Python, torch and image.

    Only the values that its `[[build]]` table lists are hashed into `name`, not the defaults.
    """

    def is_built_by(self, spec: BuildSpec) -> bool:
        """Return whether `spec`, which has the same recipe and source, builds this cell."""
        # With `torch`, a spec's Python is a virtual environment created from the cell's Python.
        axes = [name for name in self.axes if not (name == "python" and spec.torch)]
        axes_match = all(getattr(spec, name) == self.axes[name] for name in axes)
        return axes_match and (spec.targets, public_options(spec)) == (self.targets, self.options)


def cells_for(spec: BuildSpec, settings: Settings) -> list[Cell]:
    """Return every build in the project's matrix that has the recipe and source of `spec`."""
    cells: list[Cell] = []
    for entry in settings.build:
        with suppress(HipbuildError):  # `hipbuild build` reports an entry that is invalid.
            if _lists_release(entry, spec, settings):
                cells += _cells_of(entry, spec, settings)
    return cells


def _lists_release(entry: MatrixEntry, spec: BuildSpec, settings: Settings) -> bool:
    if entry.source != (spec.source and str(spec.source)):
        return False
    for name in axis_values(entry.recipe):
        if name == spec.project:
            return True
        file = recipe_for_argument(name, settings.recipe_dirs)
        if file and file.path == spec.file.path:
            sources = [_source_at(file, ref) for ref in axis_values(entry.ref) or [None]]
            if _source_at(spec.file, spec.ref) in sources:
                return True
    return False


def _source_at(file: RecipeFile, ref: str | None) -> Source | str:
    """Return the recipe's source entry for `ref`, or `ref` itself if the recipe has none.

    This makes a version, its tag and its commit compare as equal.
    """
    return known_version(file.recipe, ref) or ref if ref else file.recipe.source


def _cells_of(entry: MatrixEntry, spec: BuildSpec, settings: Settings) -> Iterator[Cell]:
    recipe, project = spec.file.recipe, f"{settings.project_dir}{os.sep}"
    axes = {name: values for name in _AXES if (values := axis_values(getattr(entry, name)))}
    given = {name: axis_values(v) for name, v in entry.options.items() if name in recipe.options}
    defaults = {name: getattr(settings, name, None) for name in _AXES}
    groups = target_groups(axis_values(entry.arch) or settings.arch, fat=entry.fat)
    for targets, chosen, axis_choice in itertools.product(
        groups, combinations(given), combinations(axes)
    ):
        options = _without_secrets(spec.file, choose_options(recipe, chosen))
        portable = {
            name: redact(value).removeprefix(project) for name, value in axis_choice.items()
        }
        name = f"{','.join(map(str, targets))} {digest_of([options, portable])[:8]}"
        yield Cell(name, targets, options, defaults | axis_choice)


def public_options(spec: BuildSpec) -> dict[str, OptionValue]:
    """Return a spec's options, except the secret ones."""
    return _without_secrets(spec.file, spec.options)


def _without_secrets(
    file: RecipeFile, options: Mapping[str, OptionValue]
) -> dict[str, OptionValue]:
    return {name: value for name, value in options.items() if not file.recipe.options[name].secret}


def digest_of_recipe(file: RecipeFile) -> str:
    """Return a hash of a recipe's build steps, patches and overrides, for all targets."""
    recipe = file.recipe
    patches = [(patch.when, files.content_of(file.locate(patch.file))) for patch in recipe.patch]
    return digest_of([[getattr(recipe, name) for name in _BUILD_STEPS], patches])
