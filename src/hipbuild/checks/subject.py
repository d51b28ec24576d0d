"""The artifact under test, laid out as it would be installed."""

import fnmatch
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

from hipbuild import binaries as readers
from hipbuild.binaries import Binary, MalformedError, Needs, belongs_to, needs_of
from hipbuild.checks.wheel_format import Wheel, read_wheel
from hipbuild.gfx import Target
from hipbuild.recipe import CheckScript, Verify


@dataclass(frozen=True, kw_only=True)
class Build:
    """What is known of an artifact that hipbuild made."""

    targets: tuple[Target, ...]
    hip: tuple[int, int] | None
    values: Mapping[str, str]
    """For the placeholders in its recipe's patterns."""
    runtime_paths: tuple[str, ...]


@dataclass(frozen=True, kw_only=True)
class Subject:
    root: Path
    """The folder that the binaries' names start at."""
    binaries: tuple[Binary, ...]
    wheel: Wheel | None = None
    is_program: bool = False
    """An archive of programs, which has nothing to do with torch."""
    build: Build | None = None
    promises: Verify | None = None
    scripts: tuple[CheckScript, ...] = ()
    passed_over: frozenset[str] = field(default_factory=frozenset)
    """Libraries that the artifact's own loader would not choose."""

    @cached_property
    def in_use(self) -> list[Binary]:
        """Anyone's wheel may also have libraries for other GPUs, and for other HIP versions."""
        return [
            binary
            for binary in self.binaries
            if binary.name not in self.passed_over
            and (self.build or binary.has_device_code or not _is_for_other_gpus(binary))
        ]

    @cached_property
    def linked(self) -> list[Binary]:
        """Those that the system's loader must be able to load."""
        skipped = self.promises.skip_load if self.promises else ()
        return [
            binary
            for binary in self.in_use
            if binary.linkage
            and not binary.linkage.is_static_program
            and not matches_any(binary.name, skipped)
        ]

    @cached_property
    def needs(self) -> Needs:
        return needs_of(self.in_use)

    @property
    def targets(self) -> set[Target]:
        return {target for binary in self.in_use for target in binary.targets}

    @property
    def is_compiled_when_run(self) -> bool:
        return bool(self.promises and self.promises.device_code == "jit")

    def for_hip_major(self, major: int | None) -> "Subject":
        """Where it has libraries for several majors, as alternatives, only this one's count."""
        majors = {binary.name: needs_of([binary]).hip_majors for binary in self.binaries}
        if not (self.wheel and {major} in majors.values()):
            return self
        others = (name for name, own in majors.items() if own and major not in own)
        return replace(self, passed_over=frozenset(others))


def _is_for_other_gpus(binary: Binary) -> bool:
    needed = binary.linkage.needed if binary.linkage else ()
    return any(belongs_to("other-gpus", name) for name in needed)


def matches_any(name: str, patterns: Sequence[str]) -> bool:
    return any(fnmatch.fnmatchcase(name, pattern) for pattern in patterns)


def open_subject(path: Path, scratch: Path) -> Subject:
    readers.check_can_be_opened(path)
    path = path.absolute()
    if path.is_dir():
        return Subject(root=path, binaries=tuple(readers.scan_folder(path)))
    if binary := readers.read_binary(path, path.name):
        return Subject(root=path.parent, binaries=(binary,))
    if not readers.is_archive(path):
        raise readers.of_unknown_kind(path)
    root = scratch / "artifact"
    try:
        readers.unpack_archive(path, root)
    except MalformedError as error:
        raise readers.unreadable(path, error) from error
    if path.suffix != ".whl":
        root = readers.top_folder(root)
        return Subject(root=root, binaries=tuple(readers.scan_folder(root)), is_program=True)
    wheel = read_wheel(path.name, root)
    for folder in root.glob("*.data/*lib"):
        shutil.copytree(folder, root, dirs_exist_ok=True, copy_function=shutil.move)
    return Subject(root=root, binaries=tuple(readers.scan_folder(root)), wheel=wheel)
