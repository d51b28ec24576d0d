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
from hipbuild.gpu.binaries.byte_range import MalformedError
from hipbuild.gpu.binaries.host_kernels import HostKernels, read_host_kernels
from hipbuild.gpu.binaries.inspection import (
    check_can_be_opened,
    unknown_kind_error,
    unreadable_error,
)
from hipbuild.gpu.binaries.needs import Needs, belongs_to, needs_of
from hipbuild.gpu.binaries.scan import scan_directory
from hipbuild.gpu.binaries.unpack import top_directory, unpack_archive
from hipbuild.gpu.targets.compatibility import may_run, sibling_of
from hipbuild.gpu.targets.target import Target
from hipbuild.recipe.model import Verify
from hipbuild.recipe.scripts import CheckScript
from hipbuild.rocm.torch.import_order import imports_torch_first


@dataclass(frozen=True, kw_only=True)
class BuildFacts:
    """What hipbuild requested when it built an artifact, for the checks to compare it with."""

    targets: tuple[Target, ...]
    hip: tuple[int, int] | None
    values: Mapping[str, str]
    """The values of placeholders such as `{hip}`, for expanding the recipe's file patterns."""
    runtime_paths: tuple[str, ...]


@dataclass(frozen=True, kw_only=True)
class OpenArtifact:
    """An unpacked artifact, with its parsed binaries and any known details of its build."""

    root: Path
    """The directory with the unpacked files. Each `Binary.name` is relative to it."""
    binaries: tuple[Binary, ...]
    wheel: Wheel | None = None
    is_program: bool = False
    """True for an archive of programs, which does not depend on torch."""
    build: BuildFacts | None = None
    verify_table: Verify | None = None
    """The recipe's `[verify]` table, or None if the artifact has no recipe."""
    scripts: tuple[CheckScript, ...] = ()
    unselected: frozenset[str] = frozenset()
    """The names of libraries for other HIP versions, which the package would not load."""
    _host_kernels: dict[str, HostKernels] = field(default_factory=dict)

    @cached_property
    def in_use(self) -> list[Binary]:
        """The binaries to check: all but those for other GPU vendors or other HIP versions."""
        return [
            binary
            for binary in self.binaries
            if binary.name not in self.unselected
            and (self.build or binary.has_device_code or not _is_for_other_gpus(binary))
        ]

    @cached_property
    def unwaived(self) -> list[Binary]:
        """The binaries to check, without the GPU code that `verify.optional-code` exempts.

        Only standalone code files and code objects that are embedded as data can be exempted.
        """
        optional = self.verify_table.optional_code if self.verify_table else ()
        return [
            replace(binary, embedded=()) if matches_any(binary.name, optional) else binary
            for binary in self.in_use
            if not (binary.is_loose and matches_any(binary.name, optional))
        ]

    @cached_property
    def linked(self) -> list[Binary]:
        """The binaries that the dynamic loader must be able to load."""
        skipped = self.verify_table.skip_load if self.verify_table else ()
        return [
            binary
            for binary in self.in_use
            if binary.linkage
            and not binary.linkage.is_static_program
            and not matches_any(binary.name, skipped)
        ]

    @cached_property
    def needs(self) -> Needs:
        """The libraries and the glibc version that the artifact requires."""
        return needs_of(self.in_use)

    @cached_property
    def imports_torch_first(self) -> bool:
        """Whether the package imports torch before it loads any of its own libraries."""
        names = [binary.name for binary in self.linked]
        return bool(self.wheel) and imports_torch_first(self.root, names)

    @property
    def follows_torch(self) -> bool:
        """Whether torch always loads before the artifact's libraries. True if it has none."""
        return not self.linked or bool(self.needs.of("torch")) or self.imports_torch_first

    @property
    def targets(self) -> set[Target]:
        """The targets that the artifact has device code for."""
        return {target for binary in self.in_use for target in binary.targets}

    def targets_for(self, asked: Sequence[Target]) -> list[Target]:
        """Return the artifact's GPU targets whose code would run on the `asked` GPUs.

        If `asked` is empty, return all its targets. A GPU can fall back on a similar GPU's code:
        for gfx1031, an artifact with only gfx1030 code gives `[gfx1030]`. An artifact with no
        device code, such as a JIT package, gives `asked`.
        """
        available = sorted(self.targets)
        if not available:
            return list(asked)
        siblings = [sibling.target for sibling in map(sibling_of, asked) if sibling]
        for gpus in (asked, siblings):
            compatible = [code for code in available if any(may_run(code, gpu) for gpu in gpus)]
            if compatible:
                return compatible
        return available if not asked or SPIRV in available else []

    def host_kernels(self, binary: Binary) -> HostKernels:
        """Return the kernels and variables that the host code of `binary` refers to."""
        if binary.name not in self._host_kernels:
            found = HostKernels() if binary.is_loose else read_host_kernels(self.root / binary.name)
            self._host_kernels[binary.name] = found
        return self._host_kernels[binary.name]

    def required_names(self, binary: Binary) -> set[str]:
        """Return the kernels and device variables that a binary's host code registers with HIP.

        Names that match the recipe's `verify.optional-kernels` are left out.
        """
        optional = self.verify_table.optional_kernels if self.verify_table else ()
        registered = self.host_kernels(binary).registered
        return {name for name in registered if not matches_any(name, optional)}

    @property
    def is_compiled_when_run(self) -> bool:
        """Whether the recipe declares that the device code is compiled at run time."""
        return bool(self.verify_table and self.verify_table.device_code == "jit")

    def for_hip(self, major: int | None, minor: int | None) -> "OpenArtifact":
        """Return a copy that ignores a wheel's libraries for HIP versions other than this one."""
        if not (self.wheel and major):
            return self
        return replace(self, unselected=for_other_hips(self.binaries, major, minor))


@dataclass(frozen=True)
class Reading:
    """The input of a check that only reads the artifact's files."""

    artifact: OpenArtifact
    runtime_paths: Sequence[str] = ()
    max_glibc: str | None = None


def _is_for_other_gpus(binary: Binary) -> bool:
    needed = binary.linkage.needed if binary.linkage else ()
    return any(belongs_to("other-gpus", name) for name in needed)


def matches_any(name: str, patterns: Sequence[str]) -> bool:
    """Return whether `name` matches any of the glob `patterns`."""
    return any(fnmatch.fnmatchcase(name, pattern) for pattern in patterns)


def open_artifact(path: Path, temp_dir: Path) -> OpenArtifact:
    """Read a wheel, archive, binary or directory. Archives are unpacked under `temp_dir`."""
    check_can_be_opened(path)
    path = path.absolute()
    if path.is_dir():
        return OpenArtifact(root=path, binaries=tuple(scan_directory(path)))
    if binary := read_binary(path, path.name):
        return OpenArtifact(root=path.parent, binaries=(binary,))
    if not is_archive(path):
        raise unknown_kind_error(path)
    root = temp_dir / "artifact"
    try:
        unpack_archive(path, root)
    except MalformedError as error:
        raise unreadable_error(path, error) from error
    if path.suffix != ".whl":
        root = top_directory(root)
        return OpenArtifact(root=root, binaries=tuple(scan_directory(root)), is_program=True)
    wheel = read_wheel(path.name, root)
    for directory in root.glob("*.data/*lib"):
        shutil.copytree(directory, root, dirs_exist_ok=True, copy_function=shutil.move)
    return OpenArtifact(root=root, binaries=tuple(scan_directory(root)), wheel=wheel)
