"""Build a wheel that `use` needs but that is missing from the wheelhouse."""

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
from hipbuild.gpu.targets.target import Target, format_targets
from hipbuild.recipe.lookup import is_project_argument, is_recipe_path, recipe_named
from hipbuild.recipe.origin import find_argument, placeholder_for
from hipbuild.rocm.interpreter import Interpreter
from hipbuild.rocm.torch.installed import release_in
from hipbuild.wheelhouse.reader import Reader
from hipbuild.wheelhouse.status import StoredBuild


@dataclass(frozen=True, kw_only=True)
class Builder:
    """Builds a missing wheel for a project's Python and torch, with code for all its GPUs."""

    reader: Reader
    settings: Settings
    python: Interpreter
    gpus: Sequence[Target]
    torch: str | None
    """The version of the project's torch, which may not be installed yet."""
    torch_index: str | None
    new_torch_index: str | None
    """The value of --torch-index, which has not been written to the project yet."""
    sync: tuple[str, Path] | None
    """The project's `uv sync` command, and the venv that the command installs into."""
    confirm: Callable[[str], bool]
    dry_run: bool

    def command(self, name: str, specifier: SpecifierSet) -> str:
        """Return a shell command that builds the package, after installing torch if necessary."""
        what = self._versioned(name, specifier) or [self.argument(name)]
        arguments = ["hipbuild", "wheel", *what, "--arch"]
        arguments.append(",".join(map(str, self.gpus)))
        if len(self.gpus) > 1:
            arguments.append("--fat")
        previous = self._earlier_build(name)
        sync = self.sync if self._missing_torch and previous and previous.variant.torch else None
        arguments += ["--python", str(sync[1] if sync else self.python.executable)]
        wheelhouse = self.reader.root
        if isinstance(wheelhouse, Path) and wheelhouse != self.settings.project_dir / "wheels":
            arguments += ["--wheelhouse", str(wheelhouse)]
        commands = [sync[0]] if sync else []
        if url := self.new_torch_index:
            commands.insert(0, shlex.join(["hipbuild", "use", "--torch-index", url]))
        return " && ".join([*commands, shlex.join(arguments)])

    def build_package(self, name: str, specifier: SpecifierSet) -> bool:
        """Build a package if it has a recipe and the user agrees. Return whether it was built."""
        recipe = self.recipe(name)
        if not recipe:
            return False
        if is_buildable_path(recipe):
            (argument,) = self._versioned(name, specifier) or [recipe]
            return bool(self.build(argument))
        file = recipe_named(recipe, self.settings.recipe_dirs)
        if file and file.recipe.source.pypi:
            return bool(self.build(f"{recipe}{specifier}"))
        return bool(file and self.build(recipe, _exact_version(specifier)))

    def build(self, recipe: str, ref: str | None = None) -> str | None:
        """Ask the user whether to build a recipe or source tree, and build it if they agree.

        Return a requirement string that selects the new wheel, or None if nothing was built.
        """
        wheelhouse = self.reader.root
        prompt = f"Build {recipe} for {format_targets(self.gpus)} now?"
        if not (self.gpus and isinstance(wheelhouse, Path) and self.confirm(prompt)):
            return None
        settings = replace(
            self.settings,
            arch=tuple(map(str, self.gpus)),
            python=str(self.python.executable),
            wheelhouse=wheelhouse,
            torch_index=self.torch_index or self.settings.torch_index,
            coming_torch=self._missing_torch,
        )
        make_specs = partial(
            specs_of, [recipe], settings, kind="wheel", fat=True, ref=ref, source=None, options={}
        )
        specs = make_specs()
        if self._missing_torch and any(part.requires.torch for part in specs[0].file.recipe.parts):
            specs = make_specs(torch=str(release_in(self._missing_torch)))
        report = Report()
        run_builds(specs, RunOptions(), settings, report)
        if report.errors:
            raise report.errors[0]
        built = report.artifacts[0]
        events.note(f"built {built.path.name}")
        listing = self.reader.listing_of(built.path.name)
        # A variant that has not been promoted can only be selected by its full version.
        is_offered = any(map(listing.offers, listing.indexes))
        return built.name if is_offered else f"{built.name}=={built.version}"

    @property
    def _missing_torch(self) -> str | None:
        """The project's torch version, if that version is not installed yet."""
        installed = self.python.torch
        return None if installed and installed.version == self.torch else self.torch

    def _earlier_build(self, name: str) -> StoredBuild | None:
        return next((build for build in self.reader.builds_of(name) if build.recipe), None)

    def argument(self, name: str) -> str:
        """Return the argument of `hipbuild wheel` that a hint should show for a package."""
        return self.recipe(name) or placeholder_for(name)

    def hint(self, name: str, specifier: SpecifierSet) -> str:
        """Return how to build a missing package. Offer --build only if that would build it."""
        command = self.command(name, specifier)
        if not self.recipe(name):
            return f"hipbuild cannot find the recipe of {name}, so build it yourself: {command}"
        versions = [build.version for build in self.reader.builds_of(name)]
        is_other_version = versions and not any(specifier.filter(versions, prereleases=True))
        if is_other_version and not self._versioned(name, specifier):
            return (
                f"leave out {specifier}, or update the source of {self.argument(name)} "
                f"to a matching version and run: {command}"
            )
        if self.dry_run:
            return f"--dry-run never builds, so build it first: {command}"
        if not isinstance(self.reader.root, Path):
            return f"build it, and push it to that wheelhouse: {command}"
        return f"add --build, or build it: {command}"

    def _versioned(self, name: str, specifier: SpecifierSet) -> list[str] | None:
        """Return the arguments of `hipbuild wheel` that select the requested version of a package.

        Return None if no version is requested, or if only the source can determine it.
        """
        recipe = self.recipe(name)
        if not (recipe and specifier) or "+" in str(specifier):
            return None
        if recipe.startswith("pypi:"):
            return [f"pypi:{name}{specifier}"]
        if is_buildable_path(recipe):
            return None
        file = recipe_named(recipe, self.settings.recipe_dirs)
        if file and file.recipe.source.pypi:
            return [f"{recipe}{specifier}"]
        ref = _exact_version(specifier)
        return [recipe, "--ref", ref] if file and file.recipe.source.git and ref else None

    def recipe(self, name: str) -> str | None:
        """Return the argument of `hipbuild wheel` that builds a package, if it is known."""
        previous = self._earlier_build(name)
        if not (previous and previous.recipe):
            return find_argument(name, self.settings)
        has_recipe = recipe_named(previous.recipe, self.settings.recipe_dirs)
        if previous.variant.source.startswith("pypi ") and not has_recipe:
            return f"pypi:{name}=={previous.version.partition('+')[0]}"
        return find_argument(name, self.settings, recipe=previous.recipe)


def _exact_version(specifier: SpecifierSet) -> str | None:
    return next((clause.version for clause in specifier if clause.operator == "=="), None)


def is_buildable_path(text: str) -> bool:
    """Return whether an argument is a source tree or a recipe file, and not a package's name."""
    return is_project_argument(text) or is_recipe_path(text)


def parse_name(text: str) -> Requirement:
    """Parse a NAME argument of `hipbuild use`, such as `name[extra]==1.0`."""
    with suppress(InvalidRequirement):
        requirement = Requirement(text.removeprefix("pypi:"))
        if not (requirement.url or requirement.marker):
            return requirement
    raise InputError(
        "bad-usage",
        f"{text!r} is not a valid package name",
        hint="write NAME or NAME==VERSION; for a wheel file, first run: hipbuild index add FILE; "
        "for a recipe file or a source tree, add --build",
    )
