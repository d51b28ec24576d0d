"""`hipbuild use` for requirements files: pin each package, and add the index that provides it."""

import hashlib
import os
import re
import shlex
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from packaging.requirements import Requirement

from hipbuild.base import events
from hipbuild.base.errors import InputError, MissingError
from hipbuild.base.files import url_of
from hipbuild.base.lockfile import LockedPackage
from hipbuild.base.network.indexes import Indexes
from hipbuild.base.network.urls import local_path
from hipbuild.base.network.uv import Uv
from hipbuild.base.redaction import redact
from hipbuild.base.settings.forms import directory_or_url
from hipbuild.rocm.interpreter import Interpreter, find_interpreter
from hipbuild.rocm.torch import packages
from hipbuild.rocm.torch.hip import TorchHip, torch_hip_of
from hipbuild.tools.use.choice.torch_index import TorchIndex, TorchSet
from hipbuild.tools.use.choice.wheels import Pick, split_index_url
from hipbuild.tools.use.comparison import Resolution, needing_torch
from hipbuild.tools.use.edits import VENDOR, ProjectEdits
from hipbuild.tools.use.formats import markers
from hipbuild.tools.use.formats.requirements import (
    Line,
    RequirementsFile,
    lines_in_order,
    parse_compiled,
    read_requirements,
)
from hipbuild.tools.use.pip import marks
from hipbuild.tools.use.pip.commands import install_command
from hipbuild.tools.use.pip.pinning import (
    allows_version,
    marker_for_new_line,
    narrow_line,
    pin_text,
)
from hipbuild.tools.use.pip.resolve import (
    Lines,
    compile_lines,
    forbids_wheel,
    indexes_for,
    torch_family_versions,
)
from hipbuild.tools.use.project import UseResult, UserProject, Via, no_binary_error
from hipbuild.wheelhouse.reader import Reader, location_of


class PipProject(UserProject):
    """A requirements file, together with the files that it includes."""

    def __init__(self, path: Path, python: str | None, uv: Uv) -> None:
        self.path = path
        self.edits = ProjectEdits(path.parent, path.parent)
        self.files = self._read()
        self._requested_python = python
        self._uv = uv
        self._original = list(lines_in_order(self.files))
        self._before: Resolution | None = None
        self._pinned: dict[str, Requirement] = {}
        self._with_credentials: dict[str, str] = {}
        self._has_hashes = any(
            line.values("--hash") or line.values("--require-hashes") for _, line in self._original
        )
        urls = (
            url for _, line in self._managed_lines() for url in line.values("--extra-index-url")
        )
        for wheelhouse, _ in filter(None, map(split_index_url, urls)):
            self.wheelhouse = directory_or_url(wheelhouse, path.parent)
        # Platform markers show that the file is also installed on other platforms.
        used_markers = {line.requirement.marker for _, line in self._original if line.requirement}
        counts = {len(markers.platforms_of(marker)) for marker in used_markers}
        is_portable = bool(counts - {0, len(markers.platforms_of(None))})
        self._marker = markers.ON_LINUX if is_portable else None

    def _read(self) -> list[RequirementsFile]:
        files = read_requirements(self.path)
        for file, line in lines_in_order(files):
            if not line.is_valid:
                message = f"{file.path} has an invalid line: {redact(line.text)[:200]}"
                raise InputError(
                    "bad-project", message, hint="fix the line so that pip can parse it"
                )
        return files

    @cached_property
    def python(self) -> Interpreter:
        """The Python that pip will install into."""
        return find_interpreter(self._requested_python, self.path.parent)

    def _lines(self, name: str | None = None) -> Lines:
        lines = ((file, line) for file in self.files for line in file.lines)
        return [(file, line) for file, line in lines if name in (None, line.name)]

    def _managed_lines(self) -> Lines:
        return [entry for entry in self._lines() if marks.former_text(entry[1]) is not None]

    def _applicable(self, name: str | None) -> Iterator[tuple[RequirementsFile, Line, Requirement]]:
        here = (markers.ROCM_PLATFORM, self.python.version[1])
        for file, line in self._lines(name):
            if line.requirement and here in markers.machines_of(line.requirement.marker):
                yield file, line, line.requirement

    def with_own_indexes(self, uv: Uv) -> Uv:
        return replace(uv, indexes=indexes_for(list(lines_in_order(self.files)), uv.indexes))

    def requirements(self, name: str) -> list[Requirement]:
        return [required for file, _, required in self._applicable(name) if not file.is_constraints]

    def constraints(self, name: str) -> list[Requirement]:
        return [constraint for file, _, constraint in self._applicable(name) if file.is_constraints]

    def replaced(self, name: str) -> list[Requirement]:
        texts = (marks.former_text(line) or "" for _, line, _ in self._applicable(name))
        return list(filter(None, (Line.parse(text).requirement for text in texts)))

    def pins(self) -> Mapping[str, Sequence[str]]:
        pins: dict[str, list[str]] = {}
        for _, line, _ in self._applicable(None):
            is_managed = marks.former_text(line) is not None
            if line.name and line.version and (is_managed or "+" in line.version):
                pins.setdefault(line.name, []).append(line.version)
        return pins

    def via(self, _name: str) -> Via:
        return "index" if self.wheelhouse else "path"

    @property
    def torch_index(self) -> str | None:
        """The URL of the last ROCm torch index in pip's configuration and the requirements file."""
        indexes = self.with_own_indexes(self._uv).indexes
        urls = (*filter(None, [indexes.default]), *indexes.extra, *indexes.find_links)
        rocm = [url for url in urls if packages.is_rocm_url(url) and not split_index_url(url)]
        # A local directory, such as the project's own, may have "rocm" in its path by chance.
        if len(rocm) > 1 or any(map(local_path, rocm)):
            rocm = [url for url in rocm if TorchIndex(url, self.python, self._uv).has("torch")]
        return rocm[-1] if rocm else None

    @cached_property
    def declared_torch(self) -> TorchHip | None:
        """The ROCm torch that the file pins, or else the newest allowed one on its torch index."""
        evidence = f"the torch of {self.path}"
        for _, line, requirement in self._applicable("torch"):
            if hip := torch_hip_of(line.version, requirement.url or "", evidence):
                return hip
        if not (url := self.torch_index):
            return None
        index = TorchIndex(url, self.python, self._uv)
        with suppress(MissingError, InputError):
            bounds = [found.specifier for _, _, found in self._applicable("torch")]
            return index.hip_of(index.newest(bounds))
        return torch_hip_of(None, url, evidence)

    def add_wheel(
        self, picks: Sequence[Pick], extras: Collection[str], via: Via, reader: Reader
    ) -> list[str]:
        (pick,) = picks
        for file, line in self._lines():
            if line.likely_name == pick.name:  # Only a build would show its real name.
                message = f"{file.path} seems to install {pick.name} from source: {line.text}"
                hint = "remove that line; if it is another package, write it as NAME @ URL"
                raise InputError("bad-project", message, hint=hint)
        if via == "index":
            reader.check_index(pick.index, pick.name)
            base = url_of(reader.root) if isinstance(reader.root, Path) else reader.root
            url = f"{base}/{pick.index}/simple"
            source = redact(url)
            place = location_of(reader, pick.builds[0])
            location = url_of(place) if isinstance(place, Path) else place
            option = "--extra-index-url", url
        else:
            copies = [self.edits.add_copy(reader, build) for build in pick.builds]
            source = f"{VENDOR}/{copies[0].name}"
            location = f"./{source}"
            option = "--find-links", VENDOR
        hashes = [build.sha256 for build in pick.builds]
        if "+" in pick.version:
            if forbids_wheel(list(lines_in_order(self.files)), pick.name):
                raise no_binary_error(self.path, "--no-binary", pick.name)
            self._pin(pick.name, pick.version, extras, hashes)
            self._add_option(*option, [pick.name])
        else:  # Without a local version, PyPI may have the same one, so pin the file.
            self._pin(pick.name, pick.version, extras, hashes, location)
        return [source]

    def add_generated_wheel(self, name: str, version: str) -> None:
        _, content = self.edits.add_generated(name, version, {})
        self._pin(name, version, (), [hashlib.sha256(content).hexdigest()])
        self._add_option("--find-links", VENDOR, [name])

    def add_torch(self, index: TorchIndex, torch: TorchSet) -> None:
        versions = {"torch": torch.version, **torch.own, **torch.companions}
        for file, line in self._managed_lines():
            is_other_index = _is_torch_option(line) and not index.is_at(line.options[0][1])
            is_own = packages.among([line.name or ""], "own")
            if is_other_index or (is_own and line.name not in versions):
                marks.undo_line(file, line)
        for name, version in versions.items():
            extras = () if name in torch.own else torch.extras
            self._pin(name, version, extras, [], without=torch.obsolete_extras)
        option = "--find-links" if index.is_flat else "--extra-index-url"
        self._add_option(option, index.url, versions)

    def add_site_torch(self) -> None:
        if not self.python.torch:
            message = f"{self.python.executable} has no torch"
            raise MissingError("missing-torch", message, hint="load the module first")
        self._pin("torch", self.python.torch.version, (), [])

    def _pin(
        self,
        name: str,
        version: str,
        extras: Collection[str],
        hashes: Sequence[str],
        location: str | None = None,
        *,
        without: Collection[str] = (),
    ) -> None:
        """Pin a package by rewriting its lines that apply to this machine, or by adding a line.

        The extras in `without` are dropped. An included file may be shared with CUDA or CPU setups,
        so the user's lines in it are only changed if they conflict with the pin, or need a hash.
        """

        def text_for(extras: Collection[str], marker: str | None) -> str:
            if self._has_hashes and not hashes:
                raise self._no_hash_error(name)
            written_hashes = hashes if self._has_hashes else ()
            return pin_text(name, version, extras, location, marker, written_hashes)

        is_pinned = False
        for file, line, old in list(self._applicable(name)):
            is_own = file is self.files[0] or marks.former_text(line) is not None
            conflicts = not allows_version(old, version)
            all_extras = {*extras, *old.extras} - set(without)
            if file.is_constraints:
                if conflicts:
                    marks.replace_line(file, line, text_for((), markers.both(old.marker)))
            elif (line.version, old.url, old.extras) == (version, location, all_extras):
                is_pinned = True
            elif is_own or conflicts or self._has_hashes:
                marker = narrow_line(file, line, old, self._marker)
                marks.replace_line(file, line, text_for(all_extras, marker))
                is_pinned = True
        if not is_pinned:
            marker = marker_for_new_line(self._lines(name), self._marker, self.python.version[1])
            marks.add_line(self.files[0], text_for(extras, marker))
        self._pinned[name] = self.requirements(name)[-1]

    def _add_option(self, option: str, value: str, names: Collection[str]) -> None:
        """Add `--extra-index-url` or `--find-links` to the requirements files that need it.

        These are the top-level file, and each included file in which `use` pinned one of `names`.
        """
        edited = [
            f for f, line in self._managed_lines() if line.name in names and not f.is_constraints
        ]
        vendor = self.edits.root.resolve() / VENDOR
        for file in (*edited, self.files[0]):
            written = redact(value)
            if value == VENDOR:
                written = os.path.relpath(vendor, file.path.parent.resolve())
            line = Line.parse(f"{option} {shlex.quote(written)}")
            old = indexes_for(list(lines_in_order(self.files, file)), Indexes())
            if not _urls_of(indexes_for([(file, line)], Indexes())) <= _urls_of(old):
                marks.add_line(file, line.raw)
        if redact(value) != value and redact(value) not in self._with_credentials:
            self._with_credentials[redact(value)] = value
            events.warn(f"the credentials for {redact(value)} are not saved; use ~/.netrc")

    def remove(self, names: Sequence[str], /, *, is_everything: bool, with_torch: bool) -> None:
        has_torch = any(packages.is_torch_family(line.name) for _, line in self._managed_lines())
        for file, line in self._managed_lines():
            if _is_torch_option(line):
                should_undo = with_torch and (has_torch or packages.is_rocm_url(line.text))
            elif packages.is_torch_family(line.name):
                should_undo = with_torch
            else:
                should_undo = is_everything
            if should_undo or line.name in names:
                marks.undo_line(file, line)
        if not any(line.name for _, line in self._managed_lines()):
            for file, line in self._managed_lines():
                if not _is_torch_option(line):
                    marks.undo_line(file, line)
        self.save([])

    def save(self, picks: Sequence[Pick]) -> None:
        is_needed = picks and (needing_torch(picks) or self.requirements("torch"))
        if is_needed and self._installed_torch() and not self._has_hashes:
            self.add_site_torch()  # Otherwise a new environment would get torch from PyPI.
        for file in self.files:
            self.edits.set_text(file.path, file.as_bytes())

    def _installed_torch(self) -> dict[str, str]:
        """Return the versions of the installed ROCm torch and its related packages, by name.

        The result is empty if there is no such torch, or if pip might replace it.
        """
        torch = self.python.torch
        if not (torch and torch.hip) or self.torch_index:
            return {}
        if not all(
            allows_version(found, torch.version) for _, _, found in self._applicable("torch")
        ):
            return {}
        return {"torch": torch.version} | torch_family_versions(self.python)

    def resolve(self, *, is_edited: bool) -> Resolution | None:
        """Resolve the requirements file with uv, to find the packages that pip would install.

        If the edits make the resolution fail, raise an error. uv may also fail on unrelated lines,
        such as a private package or a source tree. Those lines are then skipped with a warning, and
        the rest is resolved again.
        """
        if not is_edited:
            with suppress(MissingError):
                self._before = self._resolve(self._original)
            return self._before
        lines = list(lines_in_order(self.files))
        while True:
            try:
                return self._with_hashes_checked(self._resolve(lines))
            except MissingError as error:
                mentioned = set(re.findall(r"[\w.-]*\w", error.detail))
                is_conflict = mentioned & {"solution", "conflicting"} and not self._uv.offline
                is_caused_by_edit = self._before or (
                    is_conflict and mentioned & self._pinned.keys()
                )
                if is_caused_by_edit and "no usable wheels" not in error.detail:
                    raise
                reason = " ".join(error.detail.split())[:300]
            unrelated = [line for _, line in lines if self._is_unrelated(line)]
            suspects = {line.raw for line in unrelated if line.name in mentioned or not line.name}
            dropped = suspects or {line.raw for line in unrelated}
            events.warn(f"could not check all of {self.path.name}; uv reports: {reason}")
            if not dropped or "Failed to fetch: " in reason:  # An index cannot be reached.
                return None
            lines = [(file, line) for file, line in lines if line.raw not in dropped]

    def _is_unrelated(self, line: Line) -> bool:
        if line.name:
            return not (line.name in self._pinned or packages.is_torch_family(line.name))
        return bool(line.spec or line.values("--editable") or line.values("--requirement"))

    def _resolve(self, lines: Lines) -> Resolution:
        indexes = indexes_for(lines, self._uv.indexes)
        indexes = replace(
            indexes,
            extra=tuple(self._with_credentials.get(url, url) for url in indexes.extra),
            find_links=tuple(self._with_credentials.get(url, url) for url in indexes.find_links),
        )
        installed = self._installed_torch()
        with events.task("resolving"):
            uv = replace(self._uv, indexes=indexes)
            result = compile_lines(
                lines, uv, self.python, self.path.parent, installed, self._pinned
            )
        if not result.ok:
            message = f"{self.path} would not be installable; it was not modified"
            hint = "loosen the requirement that uv reports; --dry-run shows the edits"
            raise MissingError("lock-failed", message, detail=result.stderr, hint=hint)
        own = [LockedPackage(n, installed[n], "") for n in packages.among(installed, "own")]
        return Resolution(rocm=[*parse_compiled(result.stdout), *own])

    def _with_hashes_checked(self, resolution: Resolution) -> Resolution:
        """Return `resolution`, after checking that pip's hash-checking mode would accept it.

        A requirements file with hashes must list every dependency of the newly pinned packages.
        """
        pinned = (package for package in resolution.rocm if package.name in self._pinned)
        for name in sorted({name for package in pinned for name in package.dependencies}):
            if self._has_hashes and not any(self._applicable(name)):
                raise self._no_hash_error(name)
        return resolution

    def _no_hash_error(self, name: str) -> InputError:
        hint = "run `hipbuild use` on the file that it is compiled from, and recompile"
        return InputError("bad-project", f"{self.path} has hashes, but none for {name}", hint=hint)

    def result(self) -> UseResult:
        command = install_command(self.path, self.files, is_edited=bool(self.edits.diff))
        return UseResult(project=self.path, install=(command,))


def _urls_of(indexes: Indexes) -> set[str]:
    urls = filter(None, (indexes.default, *indexes.extra, *indexes.find_links))
    return {redact(url).rstrip("/") for url in urls}


def _is_torch_option(line: Line) -> bool:
    """Return whether a line may add a torch index: any index but a wheelhouse or vendor/."""
    values = (*line.values("--extra-index-url"), *line.values("--find-links"))
    return any(Path(value).name != VENDOR and not split_index_url(value) for value in values)
