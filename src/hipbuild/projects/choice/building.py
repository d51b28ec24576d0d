"""From the names that a user gives to wheels of the wheelhouse. A missing one may be built."""

import shlex
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import SpecifierSet

from hipbuild.base import events
from hipbuild.base.errors import InputError, MissingError
from hipbuild.gfx.target import Target, names_of
from hipbuild.interpreter import Interpreter
from hipbuild.matrix.expand import specs_of
from hipbuild.matrix.report import Report
from hipbuild.matrix.run import run_builds
from hipbuild.pipeline.job import RunOptions
from hipbuild.projects.choice.wheels import Chooser, Pick
from hipbuild.projects.review import tell_of_newer
from hipbuild.pytorch.hip import TorchHip
from hipbuild.pytorch.installed import release_in
from hipbuild.recipe.lookup import is_recipe_path, names_a_project, recipe_named
from hipbuild.settings.model import Settings
from hipbuild.wheelhouse.lookup import project_named
from hipbuild.wheelhouse.reader import Reader
from hipbuild.wheelhouse.status import StoredBuild


@dataclass(frozen=True)
class Wanted:
    """A wheel that was asked for, and what the project says of it."""

    name: str
    requirement: Requirement
    preferred: SpecifierSet = field(default_factory=SpecifierSet)
    """The project's own bounds."""
    kept: Sequence[str] = ()
    """The versions that the project has, if they are to stay."""


@dataclass(frozen=True, kw_only=True)
class WheelChoice:
    """Chooses the wheels for one project's Python, torch and GPUs."""

    reader: Reader
    settings: Settings
    python: Interpreter
    gpus: Sequence[Target]
    torch: TorchHip | None
    torch_index: str | None
    """Where the project's torch comes from, if that is known."""
    torch_may_change: bool
    may_mix_releases: bool
    may_build: Callable[[str], bool]
    """Asks the user, given the question."""
    needs_one_wheel: bool = False
    """The project cannot have a wheel for each target."""
    sync: tuple[str, Path] | None = None
    """The shell line that installs the project's torch, and the venv that then has it."""

    def find(self, text: str) -> tuple[str, Requirement]:
        """Return the wheel's name for what the user wrote, and the requirement in that."""
        if names_a_project(text) or is_recipe_path(text):
            name = None if text.endswith(".whl") else self._built(text, text)
            text = name or text
        requirement = parse_name(text)
        lookup = partial(project_named, requirement.name, "wheel", self.reader, self.settings)
        try:
            return lookup(), requirement
        except MissingError:
            has_recipe = recipe_named(requirement.name, self.settings.recipe_dirs)
            if not (has_recipe and self._built(requirement.name, text, requirement)):
                raise
        return lookup(), requirement

    def pick(self, wanted: Wanted) -> list[Pick]:
        """Return one wheel for all the GPUs if there is one, else one for each."""
        builds = self.reader.builds(wanted.name)
        built = next((build for build in builds if build.recipe), None)
        recipe = self._recipe_for(wanted.name, built)
        is_known = names_a_project(recipe) or recipe_named(recipe, self.settings.recipe_dirs)
        build = partial(self._built, recipe, wanted.name, wanted.requirement)
        try:
            picks = self._choose(wanted, recipe, built)
        except MissingError as error:
            if error.code != "no-fitting-artifact" or not (is_known and build()):
                raise
            return self._choose(wanted, recipe, built)
        if len(picks) > 1 and is_known and build():
            picks = self._choose(replace(wanted, kept=()), recipe, built)
        if len(picks) > 1 and self.needs_one_wheel:
            raise MissingError(
                "no-fitting-artifact",
                f"this project needs one {wanted.name} for all of {names_of(self.gpus)}",
                hint=f"add --build, or build it: {self._command(recipe, built)}",
            )
        return picks

    def _choose(self, wanted: Wanted, recipe: str, built: StoredBuild | None) -> list[Pick]:
        chooser = Chooser(
            reader=self.reader,
            name=wanted.name,
            python=self.python,
            torch=self.torch,
            torch_may_change=self.torch_may_change,
            may_mix_releases=self.may_mix_releases,
            how_to_build=self._command(recipe, built),
            asked=wanted.requirement.specifier,
            preferred=wanted.preferred,
        )
        picks = replace(chooser, kept=wanted.kept).choose(self.gpus)
        if wanted.kept and not wanted.requirement.specifier:
            tell_of_newer(wanted.name, picks, chooser)
        return picks

    def _recipe_for(self, name: str, built: StoredBuild | None) -> str:
        if not (built and built.recipe):
            return name
        has_recipe = recipe_named(built.recipe, self.settings.recipe_dirs)
        if built.variant.source.startswith("pypi ") and not has_recipe:
            return f"pypi:{name}=={built.version.partition('+')[0]}"
        return built.recipe

    @property
    def _lacks_its_torch(self) -> bool:
        installed, release = self.python.torch, self.torch.release if self.torch else None
        return bool(release and not (installed and installed.version == release))

    def _command(self, recipe: str, built: StoredBuild | None = None) -> str:
        """Return the shell line that builds it. A build follows the torch, so that comes first."""
        words = ["hipbuild", "wheel", recipe, "--arch", ",".join(map(str, self.gpus))]
        if len(self.gpus) > 1:
            words.append("--fat")
        sync = self.sync if self._lacks_its_torch and built and built.variant.torch else None
        words += ["--python", str(sync[1] if sync else self.python.executable)]
        house = self.reader.location
        if isinstance(house, Path) and house != self.settings.project_dir / "wheels":
            words += ["--wheelhouse", str(house)]
        lines = [sync[0]] if sync else []
        if self.torch_may_change and self.torch_index:
            lines.insert(0, shlex.join(["hipbuild", "use", "--torch-index", self.torch_index]))
        return " && ".join([*lines, shlex.join(words)])

    def _built(self, recipe: str, title: str, requirement: Requirement | None = None) -> str | None:
        """Build one wheel for all the GPUs, if the user agrees. Return its name."""
        house = self.reader.location
        question = f"Build {title} for {names_of(self.gpus)} now?"
        if not (self.gpus and isinstance(house, Path) and self.may_build(question)):
            return None
        python, release = self.python, self.torch.release if self.torch else None
        settings = replace(
            self.settings,
            arch=tuple(map(str, self.gpus)),
            python=str(python.executable),
            wheelhouse=house,
            torch_index=self.torch_index or self.settings.torch_index,
            coming_torch=release if self._lacks_its_torch else None,
        )
        bounds = requirement.specifier if requirement else ()
        pins = [each.version for each in bounds if each.operator == "=="]
        ref = pins[0] if pins and not names_a_project(recipe) else None
        specify = partial(
            specs_of, [recipe], settings, kind="wheel", fat=True, ref=ref, source=None, options={}
        )
        specs = specify()
        needs_torch = any(part.requires.torch for part in specs[0].file.recipe.parts)
        if needs_torch and release and self._lacks_its_torch:
            specs = specify(torch=str(release_in(release)))
        report = Report()
        run_builds(specs, RunOptions(), settings, report)
        if report.errors:
            raise report.errors[0]
        events.note(f"built {report.artifacts[0].path.name}")
        return report.artifacts[0].name


def known_names(texts: Sequence[str], reader: Reader, settings: Settings) -> list[str]:
    """Return the names of those of the wheels that the wheelhouse has."""
    names = []
    for text in texts:
        if not (names_a_project(text) or is_recipe_path(text)):
            with suppress(MissingError):
                names.append(project_named(parse_name(text).name, "wheel", reader, settings))
    return names


def parse_name(text: str) -> Requirement:
    """Read NAME, with perhaps its extras and a version."""
    with suppress(InvalidRequirement):
        requirement = Requirement(text)
        if not (requirement.url or requirement.marker):
            return requirement
    raise InputError(
        "bad-usage",
        f"{text!r} is not a wheel's name",
        hint="write NAME or NAME==VERSION; to use a file, first: hipbuild index add FILE; "
        "for a recipe's file or a project, add --build",
    )
