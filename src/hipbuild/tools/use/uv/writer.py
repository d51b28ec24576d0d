"""`hipbuild use` for uv projects, and for scripts with inline metadata."""

import copy
import os
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from urllib.parse import urlsplit

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from hipbuild.base import events, files
from hipbuild.base.errors import InputError, MissingError, suggest
from hipbuild.base.lockfile import LockedPackage
from hipbuild.base.network.indexes import credential_variables
from hipbuild.base.redaction import redact
from hipbuild.base.settings.forms import directory_or_url
from hipbuild.rocm.interpreter import Interpreter, find_interpreter
from hipbuild.rocm.torch import packages
from hipbuild.rocm.torch.hip import TorchHip, declared_torch_hip, torch_hip_of
from hipbuild.tools.use.choice.torch_index import TorchIndex, TorchSet
from hipbuild.tools.use.choice.wheels import Pick, split_index_url
from hipbuild.tools.use.comparison import Resolution
from hipbuild.tools.use.edits import VENDOR, ProjectEdits
from hipbuild.tools.use.formats.toml import Table
from hipbuild.tools.use.project import UseResult, UserProject, Via, no_binary_error
from hipbuild.tools.use.uv import commands, editing, site_torch, undo
from hipbuild.tools.use.uv.place import Place
from hipbuild.tools.use.uv.pyproject import (
    OWN_INDEX_PREFIX,
    Pyproject,
    is_own_index,
    matches_on_linux,
)
from hipbuild.tools.use.uv.rocm_place import (
    find_rocm_place,
    has_rocm_torch,
    on_rocm_platform,
    other_backends,
)
from hipbuild.tools.use.uv.runner import ProjectUv
from hipbuild.wheelhouse.reader import Reader, location_of
from hipbuild.wheelhouse.status import StoredBuild
from hipbuild.wheelhouse.store import check_hash

_PYTHON_COMMENT = "# The wheels that `hipbuild use` has added are for this Python."


class UvProject(UserProject):
    """A pyproject.toml with its workspace, or a script with inline metadata."""

    def __init__(
        self,
        path: Path,
        requested: Place | None,
        python: str | None,
        torch_index: str | None,
        *,
        wants_site_torch: bool,
        offline: bool,
    ) -> None:
        """Read the project, and select the extra, group or platform that is meant for AMD GPUs.

        `requested` holds the --extra or --group option. If it is an empty `Place`, the selection is
        automatic. If it is None, the whole project is selected.
        """
        project = Pyproject.read(path)
        self._original = copy.deepcopy(project)
        self.uses_site_torch = wants_site_torch or bool(project.requirements(site_torch.WHEEL))
        place = find_rocm_place(project, requested, torch_index) if requested else Place()
        is_narrowed = requested and not self.uses_site_torch
        self.project = project.at(on_rocm_platform(place, project) if is_narrowed else place)
        # The ROCm torch may apply to more platforms than the wheels do.
        self._torch_part = project.at(place) if project.at(place).torch_sources else self.project
        if place.is_optional and place.part not in project.optional_places:
            editing.add_conflicts(self.project, other_backends(project))
        self._members = [member for member in project.other_members() if undo.noted_names(member)]
        self._uv = ProjectUv.of(project, offline=offline)
        self._requested_python = python
        self._wants_site_torch = wants_site_torch
        self._index_urls: dict[str, str] = {}  # By name, with their credentials.
        self._refreshed: list[str] = []
        self.edits = ProjectEdits(project.directory, project.root.directory, self._uv.lock_file)
        self.target_groups = project.target_groups
        self.can_have_target_groups = not (place.is_optional or project.is_script)
        if not project.is_script:
            self.sync = commands.sync_commands(self.project)[0], self._uv.venv
        for index in filter(is_own_index, project.setting("index", [])):
            if parts := split_index_url(str(index.get("url"))):
                self.wheelhouse = self.wheelhouse or directory_or_url(parts[0], project.directory)

    @cached_property
    def python(self) -> Interpreter:
        """The Python of the project's venv, or the Python that uv would create the venv with."""
        directory = self.project.directory
        if self._wants_site_torch:
            return site_torch.find_python(self._requested_python, self._uv.venv, directory)
        return find_interpreter(self._requested_python or self._uv.python(), directory)

    @property
    def torch_index(self) -> str | None:
        """The URL of torch's entry in `[tool.uv.sources]`."""
        return next(map(self._torch_part.location_of, self._torch_part.torch_sources), None)

    @cached_property
    def declared_torch(self) -> TorchHip | None:
        """The project's ROCm torch, as given by its pin, its lock file or its torch index URL."""
        project = self._torch_part
        urls = (
            self.torch_index,
            *(requirement.url for requirement in project.requirements("torch")),
        )
        url = next(filter(None, urls), "").rstrip("/")
        locked = (p for p in self._uv.locked() if p.name == "torch" and packages.is_rocm_build(p))
        versions = [torch.version for torch in locked if url in ("", torch.source.rstrip("/"))]
        pins = [pin for pin in project.pins("torch") if "+" in pin]
        version = next(iter([*pins, *reversed(versions)]), None)
        hip = torch_hip_of(version, url, f"the torch of {project.file}")
        if hip or project.place.is_optional:
            return hip
        return declared_torch_hip(project.root.directory) or declared_torch_hip(project.directory)

    def _projects_sharing(self, name: str) -> list[Pyproject]:
        """Return this project, and any other workspace members in which `use` has pinned `name`.

        A workspace has one lock file, so they all need the same version from the same source.
        """
        if packages.is_torch_family(name):
            return [self._torch_part]
        members = (candidate for candidate in self._members if name in undo.noted_names(candidate))
        places = ((m, Place.of_source(s)) for m in members for s in m.all_sources(name)[-1:])
        return [self.project, *(member.at(place) for member, place in places)]

    def requirements(self, name: str) -> list[Requirement]:
        return self.project.requirements(name)

    def constraints(self, name: str) -> list[Requirement]:
        entries = self.project.root.setting("constraint-dependencies", [])
        return [found for _, found in matches_on_linux(entries, name)]

    def replaced(self, name: str) -> list[Requirement]:
        return [
            requirement
            for project in self._projects_sharing(name)
            for requirement in undo.replaced(project, name)
        ]

    def pins(self) -> Mapping[str, Sequence[str]]:
        pins = {}
        names = {
            name for project in (self.project, *self._members) for name in project.source_names
        }
        for name in sorted(names):
            if projects := [
                project for project in self._projects_sharing(name) if project.sources(name)
            ]:
                pins[name] = projects[0].pins(name)
        return pins

    def via(self, name: str) -> Via:
        sources = ((p, source) for p in self._projects_sharing(name) for source in p.sources(name))
        has_index = any(is_own_index(p.index_named(source.get("index"))) for p, source in sources)
        return "index" if has_index else "path"

    def add_wheel(
        self, picks: Sequence[Pick], extras: Collection[str], via: Via, reader: Reader
    ) -> list[str]:
        name = picks[0].name
        self._refreshed.append(name)
        root = self.project.root
        from_source: set[str] = set(map(canonicalize_name, root.setting("no-binary-package", [])))
        if root.setting("no-binary") or name in from_source:
            raise no_binary_error(root.file, "no-binary or no-binary-package", name)
        locations = []
        for project in self._projects_sharing(name):
            sources = []
            for pick in picks:
                if via == "index":
                    pick_sources = [self._index_source(project, pick, reader)]
                else:
                    pick_sources = list(self._path_sources(project, pick, reader))
                group = {"group": pick.gpus[0].directory_name} if len(picks) > 1 else {}
                sources += [source | group for source in pick_sources]
                locations.append(project.location_of(pick_sources[0]))
            own_extras = extras if project is self.project else ()
            if len(picks) > 1:
                versions = {pick.gpus[0]: pick.version for pick in picks}
                editing.require_by_target(project, name, versions, own_extras)
            else:
                editing.require(project, name, picks[0].version, own_extras)
            editing.route(project, name, sources)
        return locations[: len(picks)]

    def _index_source(self, project: Pyproject, pick: Pick, reader: Reader) -> Table:
        reader.check_index(pick.index, pick.name)
        location = reader.root
        url = f"{reader}/{pick.index}/simple"
        if isinstance(location, Path) and location.is_relative_to(project.directory):
            url = os.path.relpath(url, project.directory)
            if self.edits.ignore_rule(project.directory / url / "index.html"):
                events.warn(
                    f"git ignores {location}, so this index will be missing from clones. "
                    "Use a shared wheelhouse, or --via path"
                )
            else:
                events.warn(
                    "the index is inside the project, so `uv sync --locked` will fail in other "
                    "clones. Use a shared wheelhouse, or --via path"
                )
        name = project.ensure_index(url, OWN_INDEX_PREFIX + re.sub(r"[^a-z0-9]", "-", pick.index))
        self._add_credentials(name, str(location))
        return {"index": name}

    def _add_credentials(self, index: str, url: str) -> None:
        if urlsplit(url).username is not None and index not in self._index_urls:
            self._index_urls[index] = url
            events.warn(
                f"the credentials for {redact(url)} are not saved in the project. "
                f"Put them in ~/.netrc, or in {' and '.join(credential_variables(index))}"
            )

    def _path_sources(self, project: Pyproject, pick: Pick, reader: Reader) -> Iterator[Table]:
        for build, marker in pick.by_python(project.python_minors):
            source = {"path": os.path.relpath(self._file_for(build, reader), project.directory)}
            yield source | ({"marker": marker} if marker else {})

    def _file_for(self, build: StoredBuild, reader: Reader) -> Path:
        """Return the path inside the project that a wheel should be installed from.

        If the wheel is already in the project and git does not ignore it, it is used where it is.
        Otherwise it is copied to vendor/.
        """
        sources = (
            (p, s) for p in self._projects_sharing(build.name) for s in p.sources(build.name)
        )
        current_paths = [
            Path(os.path.normpath(p.directory / str(s.get("path")))) for p, s in sources
        ]
        for path in (*current_paths, location_of(reader, build)):
            if not (isinstance(path, Path) and path.name == build.file):
                continue
            if not (path.is_relative_to(self.edits.root) and path.is_file()):
                continue
            if path.parent.name == VENDOR:
                return self.edits.add_copy(reader, build, path.parent)
            if not self.edits.ignore_rule(path):
                check_hash(build, path, path)
                return path
        return self.edits.add_copy(reader, build)

    def add_generated_wheel(self, name: str, version: str) -> None:
        path, _ = self.edits.add_generated(name, version, {})
        editing.require_file(self._torch_part, name, version, path)

    def add_torch(self, index: TorchIndex, torch: TorchSet) -> None:
        project = self._torch_part
        site_torch.remove(project, self.edits)
        self.uses_site_torch = False
        indexes = {source.get("index") for source in project.torch_sources} - {None}
        previous = [
            name
            for name in packages.among(project.source_names, "own")
            if any(source.get("index") in indexes for source in project.sources(name))
        ]
        # If this torch is already locked from this index, keep the user's requirement.
        is_locked = ("torch", torch.version) in {(p.name, p.version) for p in self._uv.locked()}
        is_unchanged = is_locked and index.is_at(self.torch_index)
        for name in set(previous) - torch.own.keys():
            editing.drop(project, name)
        editing.require(project, "torch", None if is_unchanged else torch.version, torch.extras)
        for name, version in torch.own.items():
            if not (is_unchanged and name in previous):
                editing.require(project, name, version)
        for name in torch.companions:
            editing.require(project, name, None, torch.extras)
        for name in ("torch", *torch.companions):
            editing.remove_extras(project, name, torch.obsolete_extras)
        companions = list(torch.companions)
        # uv rejects a source for an extra or a group that does not require the package.
        if not project.place.is_optional:
            others = (n for n in packages.patterns_of("companions") if n not in companions)
            companions += list(filter(index.has, others))
        name = project.ensure_index(redact(index.url), editing.TORCH_INDEX, is_flat=index.is_flat)
        self._add_credentials(name, index.url)
        for package in ("torch", *torch.own, *companions):
            editing.route(project, package, [{"index": name}])
        # An exclusion applies to every extra, group and platform.
        if project.place == Place():
            conflicting = packages.overwriting_tritons(list(torch.own))
            for package in conflicting:
                editing.drop(project, package)
            project.exclude(conflicting, admit=["torch", *torch.own])

    def require_indirect(self, installed: Collection[LockedPackage]) -> bool:
        """Add direct requirements for packages such as torchvision that are only indirect ones.

        uv ignores `[tool.uv.sources]` for indirect dependencies, and would get them from PyPI.
        Return whether any requirement was added.
        """
        project = self._torch_part
        names = packages.among((package.name for package in installed), "companions")
        indirect = [name for name in names if project.sources(name) and not self.requirements(name)]
        extras = {extra for torch in self.requirements("torch") for extra in torch.extras}
        for name in indirect:
            editing.require(project, name, None, (e for e in extras if e.startswith("device-")))
        return bool(indirect)

    def add_site_torch(self) -> None:
        site_torch.add(self.python, self._uv.venv, self._torch_part, self.edits)

    def remove(self, names: Sequence[str], *, is_everything: bool, with_torch: bool) -> None:
        project = self.project
        noted = undo.noted_names(project)
        torch_names = [n for n in noted if n == site_torch.WHEEL or packages.is_torch_family(n)]
        if with_torch and torch_names:
            site_torch.remove(project, self.edits)
        if is_everything:
            names = [*noted, *(n for n in project.source_names if undo.note_for(project, n))]
        for name in dict.fromkeys([*names, *(torch_names if with_torch else ())]):
            if undo.note_for(project, name):
                undo.undo(project, name)
            elif not undo.note_for(self._original, name):
                message = f"`use` has not added {name} to this project"
                hint = suggest(name, noted) if noted else "there is nothing to remove"
                raise InputError("bad-usage", message, hint=hint)
        editing.arrange_target_groups(project, [])
        undo.drop_unused(self._original, project)
        file = self.edits.root / ".python-version"
        is_ours = (files.content_of(file) or b"").startswith(_PYTHON_COMMENT.encode())
        if is_ours and not (undo.noted_names(project) or self._members):
            self.edits.set_text(file, None)
        self._set_texts()

    def save(self, picks: Sequence[Pick]) -> None:
        project = self.project
        by_name = [pick.name for pick in picks]
        grouped = [pick.gpus[0] for pick in picks if by_name.count(pick.name) > 1]
        editing.arrange_target_groups(project, grouped)
        undo.drop_unused(self._original, project)
        if not all(pick.supports(project.python_minors) for pick in picks):
            self._pin_python_version()
        undo.note_changes(self._original, project)
        self._set_texts()

    def _pin_python_version(self) -> None:
        """Restrict the project to its current Python version, because others have no wheel.

        A script gets `requires-python`. A project gets a .python-version file, unless it has one.
        """
        version = "{}.{}".format(*self.python.version)
        file = self.edits.root / ".python-version"
        if self.project.is_script:
            self.project.table["project"]["requires-python"] = f"=={version}.*"
        elif not (file.exists() or file in self.edits.texts):
            self.edits.set_text(file, f"{_PYTHON_COMMENT}\n{version}\n".encode())
            self.edits.warn_if_ignored(file)

    def _set_texts(self) -> None:
        for project in (self.project, self.project.root, *self._members):
            self.edits.set_text(project.file, project.as_bytes())

    def resolve(self, *, is_edited: bool) -> Resolution | None:
        if is_edited:
            self._uv.lock(self._refreshed, self._index_urls)
            self._refreshed = []
            if self.uses_site_torch and self.requirements(site_torch.WHEEL):
                site_torch.check(self._uv.locked(), self._uv.venv)
            return self._resolution(self._torch_part)
        with suppress(MissingError):  # A project that cannot be locked has no baseline.
            self._uv.lock([], self._index_urls)
            return self._resolution(self._original.at(self._torch_part.place))
        return None

    def _resolution(self, project: Pyproject) -> Resolution:
        rocm, others = self._uv.installs(project, self.python.version[1])
        return Resolution(
            rocm=rocm,
            others=others,
            optional_part=str(project.place.part) if project.place.is_optional else None,
            torch_index=self.torch_index if has_rocm_torch(project) else None,
        )

    def update_lock(self) -> None:
        try:
            self._uv.lock([], {})
        except MissingError as error:
            # The project may have required a package that only the wheelhouse has.
            events.warn(
                f"{self._uv.lock_file} is out of date, because `uv lock` failed: {error.detail}"
            )

    def result(self) -> UseResult:
        return UseResult(
            project=self.project.directory,
            groups=tuple(target.directory_name for target in self.project.target_groups),
            install=tuple(commands.sync_commands(self.project)),
            export=commands.export_command(self.project),
        )
