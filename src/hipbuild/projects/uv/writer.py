"""`use` in a uv project: find ROCm's place, edit there, lock, and have the result judged."""

import copy
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.version import Version

from hipbuild.base.errors import InputError, MissingError
from hipbuild.gfx.target import Target
from hipbuild.interpreter import Interpreter, find_interpreter
from hipbuild.projects import comparison as judge
from hipbuild.projects import review
from hipbuild.projects.choice.building import Wanted, WheelChoice, known_names
from hipbuild.projects.choice.targets import builds_in_use, targets_for
from hipbuild.projects.choice.torch_index import TorchIndex
from hipbuild.projects.choice.wheels import Pick, torch_requirements
from hipbuild.projects.edits import ProjectEdits
from hipbuild.projects.formats.markers import ROCM_PLATFORM
from hipbuild.projects.index_torch import IndexTorch
from hipbuild.projects.removal import remove_from
from hipbuild.projects.request import Used, UsedWheel, UseRequest
from hipbuild.projects.uv import editing, undo
from hipbuild.projects.uv.commands import export_line, sync_lines
from hipbuild.projects.uv.place import Place
from hipbuild.projects.uv.pyproject import Pyproject
from hipbuild.projects.uv.rocm_place import find_rocm_place, on_rocms_platform, other_backends
from hipbuild.projects.uv.runner import Locked, ProjectUv
from hipbuild.projects.uv.site_torch import (
    SITE_TORCH_WHEEL,
    add_site_torch,
    find_site_python,
    undo_site_torch,
)
from hipbuild.projects.uv.sources import by_index, by_path, hold_python, wheelhouse_in
from hipbuild.projects.vendor import add_made_wheel
from hipbuild.pytorch.hip import TorchHip, declared_torch_hip, hip_in_label, installed_torch_hip
from hipbuild.pytorch.packages import EMPTY_LABEL, among
from hipbuild.settings.forms import folder_or_url
from hipbuild.settings.model import Settings
from hipbuild.wheelhouse.reader import Reader, open_reader


def use_in_uv_project(request: UseRequest, settings: Settings) -> Used:
    """Edit and lock a project or a script."""
    project = Pyproject.read(request.path)
    uv, reader = ProjectUv.of(project, settings), _reader_for(project, settings)
    if request.remove:
        return remove_from(project, request, uv, reader)
    run = _UseRun(request, settings, project, uv, reader)
    return run.plan() if request.dry_run else run.apply()


def _reader_for(project: Pyproject, settings: Settings) -> Reader:
    location, default = settings.wheelhouse, settings.project_dir / "wheels"
    own = wheelhouse_in(project)
    if own and location == default and not default.exists():
        location = folder_or_url(own, project.folder)
    return open_reader(location, settings)


class _UseRun:
    def __init__(
        self,
        request: UseRequest,
        settings: Settings,
        project: Pyproject,
        uv: ProjectUv,
        reader: Reader,
    ) -> None:
        self.request, self.settings, self.uv, self.reader = request, settings, uv, reader
        place = find_rocm_place(project, request.place, request.torch_index)
        is_the_sites = request.site_torch or project.requirements(SITE_TORCH_WHEEL)
        self.project = project.at(place if is_the_sites else on_rocms_platform(place, project))
        self.torchs_part = project.at(place) if project.at(place).torch_sources else self.project
        """Where torch is for ROCm, which may be on more platforms than the wheels are for."""
        self.original = copy.deepcopy(self.project)
        self.edits = ProjectEdits(project.folder)
        self.picks: dict[str, list[Pick]] = {}
        self.gpus: Sequence[Target] = ()
        self.index_urls: dict[str, str] = {}  # By name, with their credentials.
        self.torch_version = ""

    def plan(self) -> Used:
        project, names = self.project, self._names()
        known = known_names(names, self.reader, self.settings)
        self.gpus = targets_for(project, self.reader, known, self.settings, is_needed=bool(names))
        if project.place.is_optional and project.place.part not in project.optional_places:
            editing.add_beside(project, other_backends(project))
        asked = self._choose(names)
        packages = [used for name in asked for used in self._pin(name, asked[name])]
        editing.tidy(project, self.gpus if any(used.group for used in packages) else [])
        hold_python(project, self.picks, self._python, self.edits)
        self._write_project()
        review.before_locking(project, self.picks, self._python, self.index_urls)
        if asked:
            review.tell_of_others(project, self.reader, asked, self.gpus)
        if self.request.dry_run:
            review.foresee_torch(project, self.picks, self._locked_before)
        return Used(
            project=project.folder,
            packages=tuple(packages),
            groups=tuple(target.folder_name for target in project.target_groups),
            diff=self.edits.diff,
            new_files=tuple(self.edits.new_files),
            install=tuple(sync_lines(project)),
            export=export_line(project),
        )

    def apply(self) -> Used:
        used, uv = self.plan(), self.uv
        with self.edits.applied(uv.lock_file) as write:
            before = self._installs_before() if used.diff else {}
            write()
            uv.lock([*self.picks] if used.diff else [], self.index_urls)
            # Only the lock shows what is needed indirectly.
            for mend in (self._make_companions_direct, self._displace_pypis_triton):
                if mend():
                    self._write_project()
                    write()
                    uv.lock([], self.index_urls)
            if before:
                judge.refuse_damage(self.torchs_part, before, judge.installs_of(self.original, uv))
            cuda = review.after_locking(self.project, self.picks, self._on_rocm(), uv)
        new_files = tuple(self.edits.new_files)
        return replace(used, diff=self.edits.diff, new_files=new_files, cuda=tuple(cuda))

    def _installs_before(self) -> judge.Installs:
        """Return what the project installs as it stands, unless all of it is ROCm's."""
        if self.torchs_part.place != Place():
            with suppress(MissingError):  # What could not be locked cannot be damaged.
                self.uv.lock([], self.index_urls)
                return judge.installs_of(self.original, self.uv)
        return {}

    def _on_rocm(self) -> set[Locked]:
        """Return what the lock installs at ROCm's place, for each of its targets."""
        place, machine = self.project.place, (ROCM_PLATFORM, self._python.version[1])
        if not place.is_optional:
            return judge.packages_on(machine, self.uv.installed_by_any(self.project))
        return judge.packages_on(machine, self.uv.installed_by(place.flag))

    def _make_companions_direct(self) -> bool:
        """Require each of torch's companions that is needed, since only then a source holds."""
        project = self.torchs_part
        needed = among((each.name for each in self._on_rocm()), "companions")
        indirect = [
            name for name in needed if not (project.sources(name) and project.requirements(name))
        ]
        if self._index_torch:
            offered = list(filter(self._index_torch.index.has, indirect))
            if offered:
                self._index_torch.apply(self.torch_version, self.gpus, offered)
            return bool(offered)
        routed = list(filter(project.sources, indirect))
        for name in routed:
            editing.require(project, name, None)
        return bool(routed)

    def _displace_pypis_triton(self) -> bool:
        """Give ROCm's part an empty `triton`, if it needs that name and torch's own has another.

        An exclusion would take the package from the other extras, groups and platforms too.
        """
        versions = {each.name: each.version for each in self._on_rocm()}
        own = [name for name in among(versions, "own") if name.endswith("triton-rocm")]
        if not (own and "triton" in versions):
            return False
        version = Version(versions[own[0]]).public + EMPTY_LABEL
        add_made_wheel("triton", version, {}, self.torchs_part, self.edits)
        return version != versions["triton"]

    def _write_project(self) -> None:
        ours = [*builds_in_use(self.original, self.reader)]
        undo.note_changes(self.original, self.project, ours)
        for each in filter(None, (self.project, self.project.workspace)):
            self.edits.write_text(each.file, each.as_bytes())

    @cached_property
    def _python(self) -> Interpreter:
        if self.request.site_torch:
            return find_site_python(self.settings.python, self.uv.venv, self.project.folder)
        return find_interpreter(self.settings.python or self.uv.python(), self.project.folder)

    @cached_property
    def _locked_before(self) -> list[Locked]:
        return self.uv.locked()

    @cached_property
    def _index_torch(self) -> IndexTorch | None:
        if not self.request.torch_index:
            return None
        index = TorchIndex(
            url=self.request.torch_index, python=self._python, settings=self.settings
        )
        declared = None if self.request.upgrade else self._declared_torch
        present = declared.release if declared else None
        return IndexTorch(index=index, project=self.torchs_part, present=present)

    @cached_property
    def _declared_torch(self) -> TorchHip | None:
        """The torch of the project's place: its pin, else the lock's, else its index's."""
        project = self.torchs_part
        addresses = [project.address_of(each).rstrip("/") for each in project.torch_sources]
        locked = (each for each in self._locked_before if each.name == "torch" and each.is_rocm)
        fitting = [e.version for e in locked if not addresses or e.source.rstrip("/") in addresses]
        pins = [pin for pin in project.pins("torch") if "+" in pin]
        version = next(iter([*pins, *reversed(fitting)]), None)
        hip = hip_in_label(f"{version} {addresses}", f"the torch of {project.file}")
        if not (hip or project.place.is_optional):
            return declared_torch_hip(project.root.folder) or declared_torch_hip(project.folder)
        return replace(hip, release=version) if hip else None

    def _torch(self) -> TorchHip | None:
        # The lock decides, since a venv may be behind it. An installed torch knows its HIP better.
        installed = installed_torch_hip(self._python.torch, self._python.executable)
        if self.request.site_torch or self.project.requirements(SITE_TORCH_WHEEL):
            return installed
        declared = self._declared_torch
        is_same = installed and declared and installed.release == declared.release
        return installed if is_same else declared or installed

    def _names(self) -> list[str]:
        request, names = self.request, list(self.request.names)
        if not names and (request.upgrade or request.via):
            names = [*builds_in_use(self.project, self.reader)]
        if not (names or request.site_torch or request.torch_index):
            message = "no wheel was named"
            if request.upgrade:
                message += ", and the project uses none of the wheelhouse's"
            raise InputError("bad-usage", message, hint="name one that `hipbuild index list` shows")
        return names

    def _choose(self, names: Sequence[str]) -> dict[str, Requirement]:
        """Pick the wheels, and give the project its torch. Return what was asked of each wheel."""
        index_torch, project = self._index_torch, self.torchs_part
        if index_torch:
            undo_site_torch(project)
            torch = index_torch.index.hip_of(index_torch.version_for([]))
        else:
            torch = self._torch()
        choice = WheelChoice(
            reader=self.reader,
            settings=self.settings,
            python=self._python,
            gpus=self.gpus,
            torch=torch,
            torch_index=self.request.torch_index
            or next(map(project.address_of, project.torch_sources), None),
            torch_may_change=bool(index_torch),
            may_mix_releases=self.request.mixed_releases,
            may_build=self.request.may_build,
            needs_one_wheel=project.place.is_optional or project.is_script,
            sync=None if project.is_script else (sync_lines(self.project)[0], self.uv.venv),
        )
        asked = dict(map(choice.find, names))
        self.picks = {name: choice.pick(self._wanted(name, asked[name])) for name in asked}
        if index_torch:
            # A wheel that links an older torch gets that torch, if the index has it.
            picks = (pick for each in self.picks.values() for pick in each)
            wanted = [found for pick in picks for found in torch_requirements(pick.manifest)]
            self.torch_version = index_torch.version_for(wanted)
            name = index_torch.apply(self.torch_version, self.gpus)
            self.index_urls[name] = index_torch.index.url
        elif self.request.site_torch:
            add_site_torch(self._python, self.uv.venv, project, self.edits)
        return asked

    def _wanted(self, name: str, requirement: Requirement) -> Wanted:
        project = self.project
        pins = project.pins(name) if project.sources(name) else []
        bounds = (str(each.specifier) for each in project.requirements(name))
        own = SpecifierSet(",".join(filter(None, bounds)))
        preferred = SpecifierSet(",".join(str(each) for each in own if each.version not in pins))
        return Wanted(name, requirement, preferred, () if self.request.upgrade else pins)

    def _pin(self, name: str, asked: Requirement) -> Iterator[UsedWheel]:
        project, picks = self.project, self.picks[name]
        has_index = wheelhouse_in(project) and any("index" in s for s in project.sources(name))
        via = self.request.via or ("index" if has_index else "path")
        sources = []
        for pick in picks:
            group = pick.gpus[0].folder_name if len(picks) > 1 else None
            if via == "index":
                own = by_index(pick, project, self.reader)
                self.index_urls[own[0]["index"]] = str(self.reader.location)
            else:
                own = by_path(pick, project, self.reader, self.edits)
            sources += [source | ({"group": group} if group else {}) for source in own]
            yield UsedWheel(
                name=name,
                version=pick.version,
                targets=tuple(map(str, pick.gpus)),
                group=group,
                via=via,
                source=project.address_of(own[0]),
            )
        if len(picks) > 1:
            versions = {pick.gpus[0]: pick.version for pick in picks}
            editing.require_by_target(project, name, versions, asked.extras)
        else:
            editing.require(project, name, picks[0].version, asked.extras)
        editing.route(project, name, sources)
