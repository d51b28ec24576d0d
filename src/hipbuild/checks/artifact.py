"""The artifact under test, laid out as it would be installed."""

import fnmatch
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

from hipbuild.checks.wheel_format import Wheel, read_wheel
from hipbuild.gpu.binaries.alternatives import for_other_hips
from hipbuild.gpu.binaries.archive import is_archive
from hipbuild.gpu.binaries.binary import Binary, read_binary
from hipbuild.gpu.binaries.bundle import SPIRV
from hipbuild.gpu.binaries.host_kernels import HostKernels, read_host_kernels
from hipbuild.gpu.binaries.inspection import (
    check_can_be_opened,
    unknown_kind_error,
    unreadable_error,
)
from hipbuild.gpu.binaries.needs import Needs, belongs_to, needs_of
from hipbuild.gpu.binaries.scan import scan_folder
from hipbuild.gpu.binaries.unpack import top_folder, unpack_archive
from hipbuild.gpu.binaries.window import MalformedError
from hipbuild.gpu.targets.compatibility import may_run, sibling_of
from hipbuild.gpu.targets.target import Target
from hipbuild.recipe.model import Verify
from hipbuild.recipe.scripts import CheckScript
from hipbuild.rocm.torch.import_order import imports_torch_first


@dataclass(frozen=True, kw_only=True)
class BuildFacts:
    """What is known of an artifact that hipbuild made."""

    targets: tuple[Target, ...]
    hip: tuple[int, int] | None
    values: Mapping[str, str]
    """For the placeholders in its recipe's patterns."""
    runtime_paths: tuple[str, ...]


@dataclass(frozen=True, kw_only=True)
class OpenArtifact:
    """An unpacked artifact, with its binaries read, and what is known of how it was made."""

    root: Path
    """The folder that the binaries' names start at."""
    binaries: tuple[Binary, ...]
    wheel: Wheel | None = None
    is_program: bool = False
    """An archive of programs, which has nothing to do with torch."""
    build: BuildFacts | None = None
    promises: Verify | None = None
    scripts: tuple[CheckScript, ...] = ()
    passed_over: frozenset[str] = frozenset()
    """Libraries that the artifact's own loader would not choose."""
    _host_kernels: dict[str, HostKernels] = field(default_factory=dict)

    @cached_property
    def in_use(self) -> list[Binary]:
        """The binaries that count: not those for other makers' GPUs, or other HIP versions."""
        return [
            binary
            for binary in self.binaries
            if binary.name not in self.passed_over
            and (self.build or binary.has_device_code or not _is_for_other_gpus(binary))
        ]

    @cached_property
    def unwaived(self) -> list[Binary]:
        """Those in use, without the loose and embedded code that the recipe calls optional."""
        optional = self.promises.optional_code if self.promises else ()
        return [
            replace(binary, embedded=()) if matches_any(binary.name, optional) else binary
            for binary in self.in_use
            if not (binary.is_loose and matches_any(binary.name, optional))
        ]

    @cached_property
    def linked(self) -> list[Binary]:
        """The binaries that the system's loader must be able to load."""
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
        """The libraries and the glibc that it needs."""
        return needs_of(self.in_use)

    @cached_property
    def imports_torch_first(self) -> bool:
        """Whether its package imports torch before it loads a library of its own."""
        names = [binary.name for binary in self.linked]
        return bool(self.wheel) and imports_torch_first(self.root, names)

    @property
    def follows_torch(self) -> bool:
        """Whether torch is in any process that can load it."""
        return not self.linked or bool(self.needs.of("torch")) or self.imports_torch_first

    @property
    def targets(self) -> set[Target]:
        """The targets that it has code for."""
        return {target for binary in self.in_use for target in binary.targets}

    def targets_for(self, asked: Sequence[Target]) -> list[Target]:
        """Return those of its targets that these GPUs would use, or with no GPU all."""
        held = sorted(self.targets)
        if not held:
            return list(asked)
        siblings = [sibling.target for sibling in map(sibling_of, asked) if sibling]
        for gpus in (asked, siblings):
            if fitting := [code for code in held if any(may_run(code, gpu) for gpu in gpus)]:
                return fitting
        return held if not asked or SPIRV in held else []

    def host_kernels(self, binary: Binary) -> HostKernels:
        """Return the kernels that the host code of one of its files counts on."""
        if binary.name not in self._host_kernels:
            found = HostKernels() if binary.is_loose else read_host_kernels(self.root / binary.name)
            self._host_kernels[binary.name] = found
        return self._host_kernels[binary.name]

    def required_names(self, binary: Binary) -> set[str]:
        """Return the kernels and variables that a file registers, except for optional ones."""
        optional = self.promises.optional_kernels if self.promises else ()
        registered = self.host_kernels(binary).registered
        return {name for name in registered if not matches_any(name, optional)}

    @property
    def is_compiled_when_run(self) -> bool:
        """Whether its recipe says that its device code is compiled at run time."""
        return bool(self.promises and self.promises.device_code == "jit")

    def for_hip(self, major: int | None, minor: int | None) -> "OpenArtifact":
        """Skip the libraries that a wheel has for other versions of HIP."""
        if not (self.wheel and major):
            return self
        return replace(self, passed_over=for_other_hips(self.binaries, major, minor))


@dataclass(frozen=True)
class Reading:
    """What a check is given if it only reads the artifact."""

    artifact: OpenArtifact
    runtime_paths: Sequence[str] = ()
    max_glibc: str | None = None


def _is_for_other_gpus(binary: Binary) -> bool:
    needed = binary.linkage.needed if binary.linkage else ()
    return any(belongs_to("other-gpus", name) for name in needed)


def matches_any(name: str, patterns: Sequence[str]) -> bool:
    """Tell whether a name matches one of these glob patterns."""
    return any(fnmatch.fnmatchcase(name, pattern) for pattern in patterns)


def open_artifact(path: Path, scratch: Path) -> OpenArtifact:
    """Read a wheel, archive, binary or folder. An archive is unpacked below `scratch`."""
    check_can_be_opened(path)
    path = path.absolute()
    if path.is_dir():
        return OpenArtifact(root=path, binaries=tuple(scan_folder(path)))
    if binary := read_binary(path, path.name):
        return OpenArtifact(root=path.parent, binaries=(binary,))
    if not is_archive(path):
        raise unknown_kind_error(path)
    root = scratch / "artifact"
    try:
        unpack_archive(path, root)
    except MalformedError as error:
        raise unreadable_error(path, error) from error
    if path.suffix != ".whl":
        root = top_folder(root)
        return OpenArtifact(root=root, binaries=tuple(scan_folder(root)), is_program=True)
    wheel = read_wheel(path.name, root)
    for folder in root.glob("*.data/*lib"):
        shutil.copytree(folder, root, dirs_exist_ok=True, copy_function=shutil.move)
    return OpenArtifact(root=root, binaries=tuple(scan_folder(root)), wheel=wheel)
