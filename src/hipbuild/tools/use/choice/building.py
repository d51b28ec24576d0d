"""Build a wheel that `use` needs and the wheelhouse does not have."""

import shlex
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import SpecifierSet

from hipbuild.base import events
from hipbuild.base.errors import InputError
from hipbuild.base.settings.model import Settings
from hipbuild.builder.job import RunOptions
from hipbuild.builder.matrix.expand import specs_of
from hipbuild.builder.matrix.run import run_builds
from hipbuild.builder.report import Report
from hipbuild.gpu.targets.target import Target, names_of
from hipbuild.recipe.lookup import is_recipe_path, names_a_project, recipe_named
from hipbuild.rocm.interpreter import Interpreter
from hipbuild.rocm.torch.installed import release_in
from hipbuild.wheelhouse.reader import Reader
from hipbuild.wheelhouse.status import StoredBuild


@dataclass(frozen=True, kw_only=True)
class Builder:
    """Builds one wheel for all of a project's GPUs, for its Python and its torch."""

    reader: Reader
    settings: Settings
    python: Interpreter
    gpus: Sequence[Target]
    torch: str | None
    """The version of the project's torch, which may not be installed yet."""
    torch_index: str | None
    new_torch_index: str | None
    """The index that this run adds to the project."""
    sync: tuple[str, Path] | None
    confirm: Callable[[str], bool]

    def command(self, name: str) -> str:
        """Return the commands with which a user can build a package. They install torch first."""
        arguments = ["hipbuild", "wheel", self._recipe(name), "--arch"]
        arguments.append(",".join(map(str, self.gpus)))
        if len(self.gpus) > 1:
            arguments.append("--fat")
        built = self._earlier_build(name)
        sync = self.sync if self._missing_torch and built and built.variant.torch else None
        arguments += ["--python", str(sync[1] if sync else self.python.executable)]
        wheelhouse = self.reader.root
        if isinstance(wheelhouse, Path) and wheelhouse != self.settings.project_dir / "wheels":
            arguments += ["--wheelhouse", str(wheelhouse)]
        commands = [sync[0]] if sync else []
        if url := self.new_torch_index:
            commands.insert(0, shlex.join(["hipbuild", "use", "--torch-index", url]))
        return " && ".join([*commands, shlex.join(arguments)])

    def build_package(self, name: str, specifier: SpecifierSet) -> bool:
        """Build a package, if its recipe is known and the user agrees. Return whether it did."""
        recipe = self._recipe(name)
        if names_a_project(recipe):
            return bool(self.build(recipe))
        file = recipe_named(recipe, self.settings.recipe_dirs)
        if file and file.recipe.source.pypi:
            return bool(self.build(f"{recipe}{specifier}"))
        ref = next((each.version for each in specifier if each.operator == "=="), None)
        return bool(file and self.build(recipe, ref))

    def build(self, recipe: str, ref: str | None = None) -> str | None:
        """Build a recipe or a source tree, if the user agrees. Return a requirement for it."""
        wheelhouse = self.reader.root
        question = f"Build {recipe} for {names_of(self.gpus)} now?"
        if not (self.gpus and isinstance(wheelhouse, Path) and self.confirm(question)):
            return None
        settings = replace(
            self.settings,
            arch=tuple(map(str, self.gpus)),
            python=str(self.python.executable),
            wheelhouse=wheelhouse,
            torch_index=self.torch_index or self.settings.torch_index,
            coming_torch=self._missing_torch,
        )
        specify = partial(
            specs_of, [recipe], settings, kind="wheel", fat=True, ref=ref, source=None, options={}
        )
        specs = specify()
        if self._missing_torch and any(part.requires.torch for part in specs[0].file.recipe.parts):
            specs = specify(torch=str(release_in(self._missing_torch)))
        report = Report()
        run_builds(specs, RunOptions(), settings, report)
        if report.errors:
            raise report.errors[0]
        built = report.artifacts[0]
        events.note(f"built {built.path.name}")
        listing = self.reader.listing_of(built.path.name)
        # Only a pin selects a variant that has not been promoted.
        is_offered = any(map(listing.offers, listing.indexes))
        return built.name if is_offered else f"{built.name}=={built.version}"

    @property
    def _missing_torch(self) -> str | None:
        installed = self.python.torch
        return None if installed and installed.version == self.torch else self.torch

    def _earlier_build(self, name: str) -> StoredBuild | None:
        return next((build for build in self.reader.builds_of(name) if build.recipe), None)

    def _recipe(self, name: str) -> str:
        built = self._earlier_build(name)
        if not (built and built.recipe):
            return name
        has_recipe = recipe_named(built.recipe, self.settings.recipe_dirs)
        if built.variant.source.startswith("pypi ") and not has_recipe:
            return f"pypi:{name}=={built.version.partition('+')[0]}"
        return built.recipe


def is_buildable_path(text: str) -> bool:
    """Return whether an argument is a source tree or a recipe file, and not a package's name."""
    return names_a_project(text) or is_recipe_path(text)


def parse_name(text: str) -> Requirement:
    """Parse a NAME argument, which may have extras and a version."""
    with suppress(InvalidRequirement):
        requirement = Requirement(text.removeprefix("pypi:"))
        if not (requirement.url or requirement.marker):
            return requirement
    raise InputError(
        "bad-usage",
        f"{text!r} is not the name of a wheel",
        hint="write NAME or NAME==VERSION; for a wheel file, first run: hipbuild index add FILE; "
        "for a recipe file or a source tree, add --build",
    )
