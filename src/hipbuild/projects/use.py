"""From a request to an edited and locked project."""

import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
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
from hipbuild.projects.site_torch import CARRIER, SiteTorch, undo_site_torch
from hipbuild.projects.sources import Sources, wheelhouse_in
from hipbuild.projects.targets import names_in_use, targets_for
from hipbuild.projects.torch_index import TorchIndex
from hipbuild.pytorch.hip import TorchHip, declared_torch_hip, installed_torch_hip
from hipbuild.pytorch.packages import accepts_torch, among
from hipbuild.settings.forms import folder_or_url
from hipbuild.settings.model import Settings
from hipbuild.wheelhouse.lookup import project_named
from hipbuild.wheelhouse.reader import Reader, open_reader

Via = Literal["path", "index"]


@dataclass(frozen=True, kw_only=True)
class UseRequest:
    names: Sequence[str]
    folder: Path
    via: Via | None = None
    """None keeps the way that each has, and takes new ones by path."""
    upgrade: bool = False
    torch_index: str | None = None
    site_torch: bool = False
    dry_run: bool = False


@dataclass(frozen=True, kw_only=True)
class Use:
    name: str
    version: str
    targets: tuple[str, ...]
    group: str | None
    via: Via
    source: str
    """A path, or an index's URL."""


@dataclass(frozen=True, kw_only=True)
class Used:
    project: Path
    packages: tuple[Use, ...]
    groups: tuple[str, ...]
    """Those for targets, the default first."""
    diff: str
    new_files: tuple[Path, ...]
    cuda: tuple[str, ...] = ()


def use(request: UseRequest, settings: Settings) -> Used:
    if request.dry_run:
        return _Run(request, settings, Pyproject.read(request.folder)).plan()
    name = digest_of(ascii(request.folder.resolve()))[:16]
    with files.locked(settings.cache_dir / "projects" / f"{name}.lock", str(request.folder)):
        return _Run(request, settings, Pyproject.read(request.folder)).carry_out()


@dataclass(frozen=True)
class _Run:
    request: UseRequest
    settings: Settings
    project: Pyproject
    index_urls: dict[str, str] = field(default_factory=dict)
    """By name, with their credentials."""
    picks: dict[str, list[Pick]] = field(default_factory=dict)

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
            review.foresee_torch(self.project, self.picks, self._uv.locked())
        return Used(
            project=self.project.folder,
            packages=tuple(packages),
            groups=tuple(target.folder_name for target in self.project.target_groups),
            diff=self._edits.diff,
            new_files=tuple(self._edits.new_files),
        )

    def carry_out(self) -> Used:
        used, project, uv = self.plan(), self.project, self._uv
        with self._edits.applied(uv.lock_file) as write:
            write()
            uv.lock([*self.picks] if used.diff else [], self.index_urls)
            # A source holds only for a direct dependency.
            routed = [
                n for n in among((p.name for p in uv.locked()), "companions") if project.sources(n)
            ]
            if indirect := [name for name in routed if not project.requirements(name)]:
                for name in indirect:
                    project.require(name, None)
                self._write_pyproject()
                write()
                uv.lock([], self.index_urls)
            cuda = review.after_locking(project, self.picks, uv)
        return replace(used, diff=self._edits.diff, cuda=tuple(cuda))

    @cached_property
    def _edits(self) -> ProjectEdits:
        return ProjectEdits(self.project.folder)

    def _write_pyproject(self) -> None:
        for each in filter(None, (self.project, self.project.workspace)):
            content = rewritten(each.content, each.table)
            self._edits.write_text(each.folder / "pyproject.toml", content)

    @cached_property
    def _uv(self) -> ProjectUv:
        return ProjectUv(self.project.folder, self.project.root.folder, self.settings)

    @cached_property
    def _reader(self) -> Reader:
        location = self.settings.wheelhouse
        default = self.settings.project_dir / "wheels"
        if location == default and not default.exists() and (own := wheelhouse_in(self.project)):
            location = folder_or_url(own, self.project.folder)
        return open_reader(location, self.settings)

    @cached_property
    def _site(self) -> SiteTorch | None:
        if not self.request.site_torch:
            return None
        return SiteTorch.find(self.settings.python, self._uv.venv, self.project.folder)

    @cached_property
    def _python(self) -> Interpreter:
        if self._site:
            return self._site.python
        return find_interpreter(self.settings.python or self._uv.python(), self.project.folder)

    def _asked(self) -> dict[str, Requirement]:
        request, asked = self.request, {}
        for text in request.names:
            requirement = _parsed(text)
            asked[project_named(requirement.name, "wheel", self._reader, self.settings)] = (
                requirement
            )
        if not asked and (request.upgrade or request.via):
            asked = {name: Requirement(name) for name in names_in_use(self.project, self._reader)}
        if not (asked or request.site_torch or request.torch_index):
            raise InputError(
                "bad-usage",
                "no wheel was named"
                + ", and the project uses none of the wheelhouse's" * request.upgrade,
                hint="name one that `hipbuild index list` shows",
            )
        return asked

    def _choose(self, asked: dict[str, Requirement], gpus: Sequence[Target]) -> None:
        project, url = self.project, self.request.torch_index
        if not url:
            self._pick_all(asked, gpus, self._torch())
            if self._site:
                self._site.apply(project, self._edits)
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
        """The lock's, since a venv may be behind it. The installed one knows its HIP better."""
        installed = installed_torch_hip(self._python.torch, self._python.executable)
        if self._site or self.project.requirements(CARRIER):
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
                how_to_build=partial(self._build_command, gpus),
                asked=requirement.specifier,
                preferred=SpecifierSet(",".join(filter(None, bounds))),
            )
            stays = pins and self.project.sources(name) and not self.request.upgrade
            self.picks[name] = picks = replace(chooser, kept=pins if stays else ()).choose(gpus)
            if stays and not requirement.specifier:
                review.tell_of_newer(name, picks, chooser)

    def _build_command(self, gpus: Sequence[Target], recipe: str) -> str:
        """A build follows the torch that the project has, so that must come first."""
        words = ["hipbuild", "wheel", recipe, "--arch", ",".join(map(str, gpus))]
        words += ["--fat"] * (len(gpus) > 1) + ["--python", str(self._python.executable)]
        house = self._reader.location
        if isinstance(house, Path) and house != self.settings.project_dir / "wheels":
            words += ["--wheelhouse", str(house)]
        url = self.request.torch_index
        first = [["hipbuild", "use", "--torch-index", url]] if url else []
        return " && ".join(map(shlex.join, [*first, words]))

    def _pin(self, name: str, asked: Requirement) -> Iterator[Use]:
        project, picks = self.project, self.picks[name]
        by_index = wheelhouse_in(project) and any("index" in s for s in project.sources(name))
        via = self.request.via or ("index" if by_index else "path")
        ways, sources = Sources(project, self._reader, self._edits), []
        for pick in picks:
            group = pick.gpus[0].folder_name if len(picks) > 1 else None
            own = ways.by_index(pick) if via == "index" else ways.by_path(pick)
            sources += [source | ({"group": group} if group else {}) for source in own]
            if index := own[0].get("index"):
                self.index_urls[index] = str(self._reader.location)
            yield Use(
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
    try:
        if not ((requirement := Requirement(text)).url or requirement.marker):
            return requirement
    except InvalidRequirement:
        pass
    raise InputError(
        "bad-usage",
        f"{text!r} is not a wheel's name",
        hint="write NAME or NAME==VERSION; to use a file, first: hipbuild index add FILE",
    )
