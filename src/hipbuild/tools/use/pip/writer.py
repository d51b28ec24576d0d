"""The writer for requirements files: pin each package, and add the index that has it."""

import hashlib
import os
import re
import shlex
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from importlib.metadata import distributions
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from hipbuild.base import events
from hipbuild.base.errors import InputError, MissingError
from hipbuild.base.files import url_of
from hipbuild.base.lockfile import LockedPackage
from hipbuild.base.network.indexes import Indexes
from hipbuild.base.network.urls import local_path
from hipbuild.base.network.uv import Uv
from hipbuild.base.redaction import redact
from hipbuild.base.settings.forms import folder_or_url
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
from hipbuild.tools.use.pip.resolve import Lines, compile_lines, forbids_wheel, indexes_for
from hipbuild.tools.use.project import UseResult, UserProject, Via, no_binary_error
from hipbuild.wheelhouse.reader import Reader, place_of


class PipProject(UserProject):
    """A requirements file, together with the files that it includes."""

    def __init__(self, path: Path, python: str | None, uv: Uv) -> None:
        self.path = path
        self.edits = ProjectEdits(path.parent, path.parent)
        self.files = self._read()
        self._asked_python = python
        self._uv = uv
        self._original = list(lines_in_order(self.files))
        self._before: Resolution | None = None
        self._pinned: dict[str, Requirement] = {}
        self._with_credentials: dict[str, str] = {}
        self._has_hashes = any(
            line.values("--hash") or line.values("--require-hashes") for _, line in self._original
        )
        urls = (url for _, line in self._ours() for url in line.values("--extra-index-url"))
        for wheelhouse, _ in filter(None, map(split_index_url, urls)):
            self.wheelhouse = folder_or_url(wheelhouse, path.parent)
        # A file that has markers for platforms is installed on others too.
        found = {line.requirement.marker for _, line in self._original if line.requirement}
        counts = {len(markers.platforms_of(marker)) for marker in found}
        is_portable = bool(counts - {0, len(markers.platforms_of(None))})
        self._marker = markers.ON_LINUX if is_portable else None

    def _read(self) -> list[RequirementsFile]:
        files = read_requirements(self.path)
        for file, line in lines_in_order(files):
            if not line.is_valid:
                message = f"{file.path} has an invalid line: {redact(line.text)[:200]}"
                raise InputError("bad-project", message, hint="correct it, so that pip can read it")
        return files

    @cached_property
    def python(self) -> Interpreter:
        """The Python that pip will install into."""
        return find_interpreter(self._asked_python, self.path.parent)

    def _lines(self, name: str | None = None) -> Lines:
        every = ((file, line) for file in self.files for line in file.lines)
        return [(file, line) for file, line in every if name in (None, line.name)]

    def _ours(self) -> Lines:
        return [each for each in self._lines() if marks.former_text(each[1]) is not None]

    def _applicable(self, name: str | None) -> Iterator[tuple[RequirementsFile, Line, Requirement]]:
        here = (markers.ROCM_PLATFORM, self.python.version[1])
        for file, line in self._lines(name):
            if line.requirement and here in markers.machines_of(line.requirement.marker):
                yield file, line, line.requirement

    def with_own_indexes(self, uv: Uv) -> Uv:
        return replace(uv, indexes=indexes_for(list(lines_in_order(self.files)), uv.indexes))

    def requirements(self, name: str) -> list[Requirement]:
        return [found for file, _, found in self._applicable(name) if not file.is_constraints]

    def constraints(self, name: str) -> list[Requirement]:
        return [found for file, _, found in self._applicable(name) if file.is_constraints]

    def replaced(self, name: str) -> list[Requirement]:
        texts = (marks.former_text(line) or "" for _, line, _ in self._applicable(name))
        return list(filter(None, (Line.parse(text).requirement for text in texts)))

    def pins(self) -> Mapping[str, Sequence[str]]:
        pins: dict[str, list[str]] = {}
        for _, line, _ in self._applicable(None):
            is_ours = marks.former_text(line) is not None
            if line.name and line.version and (is_ours or "+" in line.version):
                pins.setdefault(line.name, []).append(line.version)
        return pins

    def via(self, _name: str) -> Via:
        return "index" if self.wheelhouse else "path"

    @property
    def torch_index(self) -> str | None:
        """The last ROCm index that the file or pip's configuration has."""
        indexes = self.with_own_indexes(self._uv).indexes
        urls = (*filter(None, [indexes.default]), *indexes.extra, *indexes.find_links)
        rocm = [url for url in urls if packages.is_rocm_url(url) and not split_index_url(url)]
        # A local directory, such as the project's own, may have "rocm" in its path by chance.
        if len(rocm) > 1 or any(map(local_path, rocm)):
            rocm = [url for url in rocm if TorchIndex(url, self.python, self._uv).has("torch")]
        return rocm[-1] if rocm else None

    @cached_property
    def declared_torch(self) -> TorchHip | None:
        """The torch that the file pins, or else the one that its ROCm index has."""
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
            place = place_of(reader, pick.builds[0])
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
        else:  # PyPI never has a local version, but it may have this one.
            self._pin(pick.name, pick.version, extras, hashes, location)
        return [source]

    def add_generated_wheel(self, name: str, version: str) -> None:
        _, content = self.edits.add_generated(name, version, {})
        self._pin(name, version, (), [hashlib.sha256(content).hexdigest()])
        self._add_option("--find-links", VENDOR, [name])

    def add_torch(self, index: TorchIndex, torch: TorchSet) -> None:
        versions = {"torch": torch.version, **torch.own, **torch.companions}
        for file, line in self._ours():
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
        """Pin a package in each line that applies to this machine, or else add a line.

        Other backends may share an included file, so its lines only change if they are in the way.
        """

        def text_for(extras: Collection[str], marker: str | None) -> str:
            brackets = f"[{','.join(sorted(extras))}]" if extras else ""
            text = f"{name}{brackets}=={version}"
            if location:
                text = f"{name}{brackets} @ {location}" if ":/" in location else location + brackets
            if self._has_hashes and not hashes:
                raise self._no_hash_error(name)
            options = "".join(f" --hash=sha256:{each}" for each in hashes if self._has_hashes)
            return f"{text} ; {marker}{options}" if marker else text + options

        is_pinned = False
        for file, line, old in list(self._applicable(name)):
            is_own = file is self.files[0] or marks.former_text(line) is not None
            conflicts = not _admits(old, version)
            all_extras = {*extras, *old.extras} - set(without)
            if file.is_constraints:
                if conflicts:
                    marks.replace_line(file, line, text_for((), markers.both(old.marker)))
            elif (line.version, old.url, old.extras) == (version, location, all_extras):
                is_pinned = True
            elif is_own or conflicts or self._has_hashes:
                marker = self._narrowed(file, line, old)
                marks.replace_line(file, line, text_for(all_extras, marker))
                is_pinned = True
        if not is_pinned:
            marks.add_line(self.files[0], text_for(extras, self._marker_for_new_line(name)))
        self._pinned[name] = self.requirements(name)[-1]

    def _narrowed(self, file: RequirementsFile, line: Line, old: Requirement) -> str | None:
        """Return the marker for a pin that replaces `line`. Other platforms keep what they had."""
        if not self._marker or markers.machines_of(old.marker) <= markers.machines_of(self._marker):
            return markers.both(old.marker)
        elsewhere = markers.both(old.marker, markers.opposite(self._marker))
        if line.spec:
            # This is taken from the text, which has no values of environment variables.
            spec, dash, options = line.text.partition(" -")
            spec = spec.rpartition(";")[0].strip() if old.marker else spec
            marks.add_line(file, f"{spec} ; {elsewhere}{dash}{options}", marks.FOR_OTHER_PLATFORMS)
        return markers.both(old.marker, self._marker)

    def _marker_for_new_line(self, name: str) -> str | None:
        """Return a marker that does not overlap with the lines for other Pythons."""
        others = (line.requirement.marker for _, line in self._lines(name) if line.requirement)
        ours = markers.machines_of(self._marker)
        here = (markers.ROCM_PLATFORM, self.python.version[1])
        overlapping = (m for m in others if m and ours & markers.machines_of(m))
        apart = (m for m in overlapping if here not in markers.machines_of(m))
        return markers.both(self._marker, *map(markers.opposite, apart))

    def _add_option(self, option: str, value: str, names: Collection[str]) -> None:
        """Add an index for some packages, also to each included file in which they were pinned."""
        edited = [f for f, line in self._ours() if line.name in names and not f.is_constraints]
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
        has_torch = any(packages.is_torch_family(line.name) for _, line in self._ours())
        for file, line in self._ours():
            if _is_torch_option(line):
                is_meant = with_torch and (has_torch or packages.is_rocm_url(line.text))
            elif packages.is_torch_family(line.name):
                is_meant = with_torch
            else:
                is_meant = is_everything
            if is_meant or line.name in names:
                marks.undo_line(file, line)
        if not any(line.name for _, line in self._ours()):
            for file, line in self._ours():
                if not _is_torch_option(line):
                    marks.undo_line(file, line)
        self.save([])

    def save(self, picks: Sequence[Pick]) -> None:
        is_needed = picks and (needing_torch(picks) or self.requirements("torch"))
        if is_needed and self._installed() and not self._has_hashes:
            self.add_site_torch()  # Otherwise pip would get PyPI's in a new environment.
        for file in self.files:
            self.edits.set_text(file.path, file.as_bytes())

    def _installed(self) -> dict[str, str]:
        """Return the versions of an installed ROCm torch and its packages, if pip keeps them."""
        torch = self.python.torch
        if not (torch and torch.hip) or self.torch_index:
            return {}
        if not all(_admits(found, torch.version) for _, _, found in self._applicable("torch")):
            return {}
        found = distributions(path=list(self.python.path))
        versions = {str(canonicalize_name(each.name or "")): each.version for each in found}
        family = {name: versions[name] for name in filter(packages.is_torch_family, versions)}
        return {"torch": torch.version} | family

    def resolve(self, *, is_edited: bool) -> Resolution | None:
        """Resolve the file. Lines that uv cannot resolve, whatever the edit, are left out."""
        if not is_edited:
            with suppress(MissingError):
                self._before = self._resolve(self._original)
            return self._before
        lines = list(lines_in_order(self.files))
        while True:
            try:
                return self._with_hashes_checked(self._resolve(lines))
            except MissingError as error:
                words = set(re.findall(r"[\w.-]*\w", error.detail))
                is_conflict = words & {"solution", "conflicting"} and not self._uv.offline
                is_our_fault = self._before or (is_conflict and words & self._pinned.keys())
                if is_our_fault and "no usable wheels" not in error.detail:
                    raise
                reason = " ".join(error.detail.split())[:300]
            others = [line for _, line in lines if self._is_unrelated(line)]
            blamed = {line.raw for line in others if line.name in words or not line.name}
            dropped = blamed or {line.raw for line in others}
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
        installed = self._installed()
        with events.task("resolving"):
            uv = replace(self._uv, indexes=indexes)
            result = compile_lines(
                lines, uv, self.python, self.path.parent, installed, self._pinned
            )
        if not result.ok:
            message = f"{self.path} would not be installable, so it is left as it was"
            hint = "loosen the requirement that uv names; --dry-run shows the edits"
            raise MissingError("lock-failed", message, detail=result.stderr, hint=hint)
        own = [LockedPackage(n, installed[n], "") for n in packages.among(installed, "own")]
        return Resolution(rocm=[*parse_compiled(result.stdout), *own])

    def _with_hashes_checked(self, resolution: Resolution) -> Resolution:
        """In a file with hashes, pip rejects any dependency that is not listed."""
        pinned = (each for each in resolution.rocm if each.name in self._pinned)
        for name in sorted({name for each in pinned for name in each.dependencies}):
            if self._has_hashes and not any(self._applicable(name)):
                raise self._no_hash_error(name)
        return resolution

    def _no_hash_error(self, name: str) -> InputError:
        hint = "run this on the file that it is compiled from, and compile it again"
        return InputError("bad-project", f"{self.path} has hashes, but none for {name}", hint=hint)

    def result(self) -> UseResult:
        # pip looks for a wheel's path in the current directory.
        has_path = any(line.spec.startswith(f"./{VENDOR}/") for _, line in self._lines())
        base = self.path.parent if has_path else Path.cwd()
        commands = [] if base == Path.cwd() else [["cd", os.path.relpath(base)]]
        file = os.path.relpath(self.path, base)
        if self.path.suffix == ".in" and self.path.with_suffix(".txt").exists():
            compiled = str(Path(file).with_suffix(".txt"))
            options = [
                "--emit-index-url",
                "--emit-find-links",
                "--index-strategy=unsafe-best-match",
            ]
            commands.append(["uv", "pip", "compile", file, "-o", compiled, *options])
            file = compiled
            if self.edits.diff:
                events.warn(f"{compiled} is out of date until you compile it again")
        elif (
            self.edits.diff and self.path.with_suffix(".in").exists() and self.path.suffix != ".in"
        ):
            events.warn(f"compiling {self.path.stem}.in again will undo this; run `use` on it too")
        commands.append(["pip", "install", "-r", file])
        return UseResult(project=self.path, install=(" && ".join(map(shlex.join, commands)),))


def _admits(requirement: Requirement, version: str) -> bool:
    return not requirement.url and requirement.specifier.contains(version, prereleases=True)


def _urls_of(indexes: Indexes) -> set[str]:
    urls = filter(None, (indexes.default, *indexes.extra, *indexes.find_links))
    return {redact(url).rstrip("/") for url in urls}


def _is_torch_option(line: Line) -> bool:
    """Return whether a line adds an index that is neither a wheelhouse's nor `vendor`."""
    values = (*line.values("--extra-index-url"), *line.values("--find-links"))
    return any(Path(value).name != VENDOR and not split_index_url(value) for value in values)
