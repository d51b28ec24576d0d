"""From a request to an edited and locked project."""

import shlex
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Literal

from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import SpecifierSet

from hipbuild.base import files
from hipbuild.base.errors import InputError
from hipbuild.base.records import digest_of
from hipbuild.gfx.target import Target
from hipbuild.interpreter import Interpreter, find_interpreter
from hipbuild.projects import review
from hipbuild.projects.document import rewritten
from hipbuild.projects.edits import ProjectEdits
from hipbuild.projects.fit import Chooser, Pick, torch_requirements
from hipbuild.projects.lock import ProjectUv
from hipbuild.projects.pyproject import Pyproject
from hipbuild.projects.site_torch import (
    SITE_TORCH_WHEEL,
    add_site_torch,
    find_site_python,
    undo_site_torch,
)
from hipbuild.projects.sources import by_index, by_path, wheelhouse_in
from hipbuild.projects.targets import builds_in_use, targets_for
from hipbuild.projects.torch_index import TorchIndex
from hipbuild.pytorch.hip import TorchHip, declared_torch_hip, installed_torch_hip
from hipbuild.pytorch.packages import accepts_torch, among
from hipbuild.recipe.lookup import recipe_named
from hipbuild.settings.forms import folder_or_url
from hipbuild.settings.model import Settings
from hipbuild.wheelhouse.lookup import project_named
from hipbuild.wheelhouse.reader import Reader, open_reader
from hipbuild.wheelhouse.status import StoredBuild

_Via = Literal["path", "index"]


@dataclass(frozen=True, kw_only=True)
class UseRequest:
    """The arguments and flags of one `hipbuild use`."""

    names: Sequence[str]
    folder: Path
    via: _Via | None = None
    """None keeps the way that each has, and takes new ones by path."""
    upgrade: bool = False
    torch_index: str | None = None
    site_torch: bool = False
    dry_run: bool = False


@dataclass(frozen=True, kw_only=True)
class _UsedWheel:
    name: str
    version: str
    targets: tuple[str, ...]
    group: str | None
    via: _Via
    source: str
    """A path, or an index's URL."""


@dataclass(frozen=True, kw_only=True)
class Used:
    """What `use` changed in a project, or would change."""

    project: Path
    packages: tuple[_UsedWheel, ...]
    groups: tuple[str, ...]
    """The dependency groups for targets, the default first."""
    diff: str
    new_files: tuple[Path, ...]
    cuda: tuple[str, ...] = ()


def use(request: UseRequest, settings: Settings) -> Used:
    """Edit and lock the project. If that fails, its files are left as they were."""
    if request.dry_run:
        return _UseRun(request, settings).plan()
    name = digest_of(ascii(request.folder.resolve()))[:16]
    with files.locked(settings.cache_dir / "projects" / f"{name}.lock", str(request.folder)):
        return _UseRun(request, settings).apply()


class _UseRun:
    def __init__(self, request: UseRequest, settings: Settings) -> None:
        self.request = request
        self.settings = settings
        self.project = Pyproject.read(request.folder)
        self.edits = ProjectEdits(request.folder)
        self.uv = ProjectUv(request.folder, self.project.root.folder, settings)
        self.picks: dict[str, list[Pick]] = {}
        self.index_urls: dict[str, str] = {}  # By name, with their credentials.

    def plan(self) -> Used:
        asked = self._asked()
        gpus = targets_for(self.project, self._reader, [*asked], self.settings) if asked else []
        self._choose(asked, gpus)
        packages = [used for name in asked for used in self._pin(name, asked[name])]
        self.project.tidy(gpus if any(used.group for used in packages) else [])
        self._write_pyproject()
        review.before_locking(self.project, self.picks, self._python, self.index_urls)
        if asked:
            review.tell_of_others(self.project, self._reader, asked, gpus)
        if self.request.dry_run:
            review.foresee_torch(self.project, self.picks, self.uv.locked())
        return Used(
            project=self.project.folder,
            packages=tuple(packages),
            groups=tuple(target.folder_name for target in self.project.target_groups),
            diff=self.edits.diff,
            new_files=tuple(self.edits.new_files),
        )

    def apply(self) -> Used:
        used, project, uv = self.plan(), self.project, self.uv
        with self.edits.applied(uv.lock_file) as write:
            write()
            uv.lock([*self.picks] if used.diff else [], self.index_urls)
            # A source holds only for a direct dependency.
            companions = among((each.name for each in uv.locked()), "companions")
            routed = filter(project.sources, companions)
            if indirect := [name for name in routed if not project.requirements(name)]:
                for name in indirect:
                    project.require(name, None)
                self._write_pyproject()
                write()
                uv.lock([], self.index_urls)
            cuda = review.after_locking(project, self.picks, uv)
        return replace(used, diff=self.edits.diff, cuda=tuple(cuda))

    def _write_pyproject(self) -> None:
        for each in filter(None, (self.project, self.project.workspace)):
            content = rewritten(each.content, each.table)
            self.edits.write_text(each.folder / "pyproject.toml", content)

    @cached_property
    def _reader(self) -> Reader:
        location = self.settings.wheelhouse
        default = self.settings.project_dir / "wheels"
        own = wheelhouse_in(self.project)
        if own and location == default and not default.exists():
            location = folder_or_url(own, self.project.folder)
        return open_reader(location, self.settings)

    @cached_property
    def _python(self) -> Interpreter:
        if self.request.site_torch:
            return find_site_python(self.settings.python, self.uv.venv, self.project.folder)
        return find_interpreter(self.settings.python or self.uv.python(), self.project.folder)

    def _asked(self) -> dict[str, Requirement]:
        request, asked = self.request, {}
        for text in request.names:
            requirement = _parsed(text)
            name = project_named(requirement.name, "wheel", self._reader, self.settings)
            asked[name] = requirement
        if not asked and (request.upgrade or request.via):
            asked = {name: Requirement(name) for name in builds_in_use(self.project, self._reader)}
        if not (asked or request.site_torch or request.torch_index):
            message = "no wheel was named"
            if request.upgrade:
                message += ", and the project uses none of the wheelhouse's"
            raise InputError("bad-usage", message, hint="name one that `hipbuild index list` shows")
        return asked

    def _choose(self, asked: dict[str, Requirement], gpus: Sequence[Target]) -> None:
        project, url = self.project, self.request.torch_index
        if not url:
            self._pick_all(asked, gpus, self._torch())
            if self.request.site_torch:
                add_site_torch(self._python, self.uv.venv, project, self.edits)
            return
        undo_site_torch(project)
        index = TorchIndex(
            url=url,
            project=project,
            python=self._python,
            settings=self.settings,
            upgrade=self.request.upgrade,
        )
        version = index.version_for([])
        torch = index.hip_of(version)
        # A wheel that links an older torch gets that torch, if the index has it.
        self._pick_all(asked, gpus, torch)
        picks = (pick for each in self.picks.values() for pick in each)
        wanted = [found for pick in picks for found in torch_requirements(pick.manifest)]
        if not all(accepts_torch(requirement, version) for requirement in wanted):
            version = index.version_for(wanted)
        self.index_urls[index.apply(version)] = url

    def _torch(self) -> TorchHip | None:
        # The lock decides, since a venv may be behind it. An installed torch knows its HIP better.
        installed = installed_torch_hip(self._python.torch, self._python.executable)
        if self.request.site_torch or self.project.requirements(SITE_TORCH_WHEEL):
            return installed
        folders = (self.project.root.folder, self.project.folder)
        declared = next(filter(None, map(declared_torch_hip, folders)), None)
        is_same = installed and declared and installed.release == declared.release
        return installed if is_same else declared or installed

    def _pick_all(
        self, asked: dict[str, Requirement], gpus: Sequence[Target], torch: TorchHip | None
    ) -> None:
        for name, requirement in asked.items():
            pins = self.project.pins(name)
            bounds = (str(r.specifier) for r in self.project.requirements(name) if not pins)
            chooser = Chooser(
                reader=self._reader,
                name=name,
                python=self._python,
                torch=torch,
                torch_may_change=bool(self.request.torch_index),
                how_to_build=partial(self._build_command, name, gpus, torch),
                asked=requirement.specifier,
                preferred=SpecifierSet(",".join(filter(None, bounds))),
            )
            stays = pins and self.project.sources(name) and not self.request.upgrade
            self.picks[name] = picks = replace(chooser, kept=pins if stays else ()).choose(gpus)
            if stays and not requirement.specifier:
                review.tell_of_newer(name, picks, chooser)

    def _build_command(
        self, name: str, gpus: Sequence[Target], torch: TorchHip | None, built: StoredBuild | None
    ) -> str:
        # A build follows the torch that the project has, so that must come first.
        recipe = built.recipe if built and built.recipe else name
        is_an_sdist = built and built.variant.source.startswith("pypi ")
        if built and is_an_sdist and not recipe_named(recipe, self.settings.recipe_dirs):
            recipe = f"pypi:{name}=={built.version.partition('+')[0]}"
        words = ["hipbuild", "wheel", recipe, "--arch", ",".join(map(str, gpus))]
        if len(gpus) > 1:
            words.append("--fat")
        installed = self._python.torch
        is_behind = (
            torch and torch.release and (not installed or installed.version != torch.release)
        )
        sync = [["uv", "sync"]] if is_behind and built and built.variant.torch else []
        words += ["--python", str(self.uv.venv if sync else self._python.executable)]
        house = self._reader.location
        if isinstance(house, Path) and house != self.settings.project_dir / "wheels":
            words += ["--wheelhouse", str(house)]
        url = self.request.torch_index
        first = [["hipbuild", "use", "--torch-index", url]] if url else []
        return " && ".join(map(shlex.join, [*first, *sync, words]))

    def _pin(self, name: str, asked: Requirement) -> Iterator[_UsedWheel]:
        project, picks = self.project, self.picks[name]
        has_index = wheelhouse_in(project) and any("index" in s for s in project.sources(name))
        via = self.request.via or ("index" if has_index else "path")
        sources = []
        for pick in picks:
            group = pick.gpus[0].folder_name if len(picks) > 1 else None
            if via == "index":
                own = by_index(pick, project, self._reader)
            else:
                own = by_path(pick, project, self._reader, self.edits)
            sources += [source | ({"group": group} if group else {}) for source in own]
            if index := own[0].get("index"):
                self.index_urls[index] = str(self._reader.location)
            yield _UsedWheel(
                name=name,
                version=pick.version,
                targets=tuple(map(str, pick.gpus)),
                group=group,
                via=via,
                source=own[0].get("path") or str(project.index_url(index)),
            )
        if len(picks) > 1:
            project.require_by_target(name, {p.gpus[0]: p.version for p in picks}, asked.extras)
        else:
            project.require(name, picks[0].version, asked.extras)
        if sorted(map(repr, sources)) != sorted(map(repr, project.sources(name))):
            project.route(name, sources)


def _parsed(text: str) -> Requirement:
    with suppress(InvalidRequirement):
        requirement = Requirement(text)
        if not (requirement.url or requirement.marker):
            return requirement
    raise InputError(
        "bad-usage",
        f"{text!r} is not a wheel's name",
        hint="write NAME or NAME==VERSION; to use a file, first: hipbuild index add FILE",
    )
