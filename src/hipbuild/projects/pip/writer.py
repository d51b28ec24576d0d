"""`use` in a requirements.txt: pin each wheel where the file, or one that it includes, names it."""

import codecs
import os
import re
import shlex
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from hipbuild.base import files
from hipbuild.base.errors import InputError
from hipbuild.base.toml import read_text
from hipbuild.projects.choice.building import parse_name
from hipbuild.projects.choice.wheels import Pick
from hipbuild.projects.edits import VENDOR, ProjectEdits
from hipbuild.projects.formats.markers import ROCM_PLATFORM, platforms_of
from hipbuild.projects.pip.resolve import index_url_of, plan_for_pip
from hipbuild.projects.request import Used, UsedWheel, UseRequest
from hipbuild.projects.uv.sources import warn_if_ignored
from hipbuild.settings.model import Settings
from hipbuild.wheelhouse.reader import Reader, fetch, open_reader, place_of

_LINE = re.compile(r"(?:[^\r\n]*\\\r?\n)*[^\r\n]*(?:\r?\n|$)")
_INCLUDE = re.compile(r"\s*(?:-[rc]\s*|--(?:requirement|constraint)[ =]\s*)(\S+)")
_AFTER_THE_REQUIREMENT = re.compile(r"(\s+--hash|\s*\\\r?\n|\s+#|\s*$)")
# It ends each line that `use` wrote, so that --remove can put back what stood there.
_MARK = "  # hipbuild"
_MARKED = re.compile(rf"{_MARK}(?:, in place of: (.*?))?(?=\r?\n?$)", re.DOTALL)
_ENCODINGS = {
    codecs.BOM_UTF8: "utf-8-sig",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}


@dataclass
class _RequirementsFile:
    """One file, as lines with their ends. A line that is continued counts as one."""

    path: Path
    lines: list[str]

    @classmethod
    def with_included(cls, path: Path, seen: set[Path]) -> Iterator["_RequirementsFile"]:
        if path.resolve() not in seen:
            seen.add(path.resolve())
            own = cls(path, list(filter(None, _LINE.findall(read_text(path, code="bad-project")))))
            yield own
            for found in filter(None, map(_INCLUDE.match, own.lines)):
                if "://" not in found[1]:
                    yield from cls.with_included(path.parent / found[1], seen)

    def requirements(self, name: str) -> Iterator[tuple[int, Requirement]]:
        for position, line in enumerate(self.lines):
            text = _AFTER_THE_REQUIREMENT.split(line, maxsplit=1)[0].strip()
            with suppress(InvalidRequirement):
                found = Requirement(text)
                is_named = canonicalize_name(found.name) == name
                if is_named and ROCM_PLATFORM in platforms_of(found.marker):
                    yield position, found

    def add(self, text: str, position: int | None = None) -> None:
        newline = "\r\n" if any(line.endswith("\r\n") for line in self.lines) else "\n"
        if self.lines and not self.lines[-1].endswith("\n"):
            self.lines[-1] += newline
        self.lines.insert(
            len(self.lines) if position is None else position, f"{text}{_MARK}{newline}"
        )

    def replace(self, position: int, text: str) -> None:
        line = self.lines[position]
        body = line.rstrip("\r\n")
        marked = _MARKED.search(body)
        former = marked[1] if marked else re.sub(r"\\\r?\n", " ", body)
        self.lines[position] = (
            text + _MARK + (f", in place of: {former}" if former else "") + line[len(body) :]
        )

    def undo(self, position: int) -> None:
        line = self.lines[position]
        if marked := _MARKED.search(line):
            self.lines[position] = marked[1] + line[marked.end() :] if marked[1] else ""

    def as_bytes(self) -> bytes:
        old = self.path.read_bytes()
        encoding = next(
            (name for mark, name in _ENCODINGS.items() if old.startswith(mark)), "utf-8"
        )
        return "".join(self.lines).encode(encoding)


def texts_with_included(path: Path) -> list[str]:
    """Return the text of a requirements file, and of each file that it includes."""
    return ["".join(file.lines) for file in _RequirementsFile.with_included(path, set())]


def use_in_requirements(request: UseRequest, settings: Settings) -> Used:
    """Pin the wheels and torch, and add the options by which pip finds them."""
    every = list(_RequirementsFile.with_included(request.path, set()))
    edits, packages = ProjectEdits(request.path.parent), []
    if request.remove:
        _remove(every, request)
    else:
        packages = _pin_all(every, request, settings, edits)
    for file in every:
        edits.write_text(file.path, file.as_bytes())
    if not request.dry_run:
        with edits.applied() as write:
            write()
    return Used(
        project=request.path,
        packages=tuple(packages),
        diff=edits.diff,
        new_files=tuple(edits.new_files),
        install=(shlex.join(["pip", "install", "-r", os.path.relpath(request.path)]),),
    )


def _pin_all(
    every: list[_RequirementsFile], request: UseRequest, settings: Settings, edits: ProjectEdits
) -> list[UsedWheel]:
    top, reader = every[0], open_reader(settings.wheelhouse, settings)

    def stated(name: str) -> list[Requirement]:
        return [found for file in every for _, found in file.requirements(name)]

    in_use = (name for name in reader.projects() if any("+" in str(r) for r in stated(name)))
    names = request.names or (list(in_use) if request.upgrade else [])
    plan = plan_for_pip(request, names, stated, reader, settings)
    has_hashes = any("--hash" in line for file in every for line in file.lines)
    if has_hashes and plan.torch_index:
        hint = "name the file that it is compiled from with --project, and compile that again"
        raise InputError("bad-project", f"{top.path} has hashes, which torch would lack", hint=hint)
    has_index = any("/simple" in line and _MARK in line for line in top.lines)
    via, options, used = request.via or ("index" if has_index else "path"), plan.torch_option, []
    for name, (pick, pin) in plan.wheels.items():
        hashes = "".join(f" --hash=sha256:{b.sha256}" for b in pick.builds) if has_hashes else ""
        if via == "index":
            source = index_url_of(pick, reader)
            options.append(f"--extra-index-url {source}")
        else:
            source = _vendored(pick, top.path.parent, reader, edits)
            options.append(f"--find-links {VENDOR}")
        # PyPI has no version with a label, but it may well have this one if there is none.
        if "+" not in pick.version:
            pin.specifier, pin.url = SpecifierSet(), _url_of_file(pick, reader)
        _pin(every, pin, hashes)
        gpus = tuple(map(str, pick.gpus))
        used.append(
            UsedWheel(
                name=name, version=pick.version, targets=gpus, group=None, via=via, source=source
            )
        )
    for pin in plan.torch_pins:
        if not any(
            each.specifier == pin.specifier and pin.extras <= each.extras
            for each in stated(pin.name)
        ):
            _pin(every, pin, "")
    for option in dict.fromkeys(options):
        if not any(line.startswith(option) for file in every for line in file.lines):
            top.add(option)
    return used


def _url_of_file(pick: Pick, reader: Reader) -> str:
    place = place_of(reader, pick.builds[0])
    return place.as_uri() if isinstance(place, Path) else place


def _vendored(pick: Pick, folder: Path, reader: Reader, edits: ProjectEdits) -> str:
    for build in pick.builds:
        copy = folder / VENDOR / build.file
        if not copy.is_file() or files.sha256_of(copy) != build.sha256:
            edits.new_files[copy] = partial(fetch, reader, build)
    path = Path(VENDOR, pick.builds[0].file)
    warn_if_ignored(folder, path)
    return str(path)


def _pin(every: list[_RequirementsFile], pin: Requirement, hashes: str) -> None:
    name, is_required = canonicalize_name(pin.name), False
    for file in every:
        is_constraint = _is_included_as_constraint(file, every)
        for position, found in list(file.requirements(name)):
            own = Requirement(str(pin))
            own.extras, own.marker = (
                set() if is_constraint else pin.extras | found.extras,
                found.marker,
            )
            if own != found:
                file.replace(position, f"{own}{hashes}")
            is_required |= not is_constraint
    if not is_required:
        every[0].add(f"{pin}{hashes}")


def _is_included_as_constraint(file: _RequirementsFile, every: list[_RequirementsFile]) -> bool:
    includes = ((other, _INCLUDE.match(line)) for other in every for line in other.lines)
    return any(
        found
        and found[0].lstrip(" -").startswith("c")
        and other.path.parent / found[1] == file.path
        for other, found in includes
    )


def _remove(every: list[_RequirementsFile], request: UseRequest) -> None:
    names = [canonicalize_name(parse_name(text).name) for text in request.names]
    for file in every:
        positions = [position for name in names for position, _ in file.requirements(name)]
        for position in positions if names else range(len(file.lines)):
            file.undo(position)
    lines = (line for file in every for line in file.lines)
    if not any(_MARK in line and not line.startswith("-") for line in lines):
        for position in range(len(every[0].lines)):
            every[0].undo(position)
