"""Locate the parts of a ROCm installation, in AMD's layouts and those of distributions."""

import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from packaging.version import Version

from hipbuild.base.errors import MissingError
from hipbuild.rocm.toolchain.model import Toolchain

_CLANG_DIRS = (
    "lib/llvm/bin",  # AMD's packages, tarballs and pip SDK
    "llvm/bin",  # AMD's older packages, Cray
    "lib64/rocm/llvm/bin",  # Fedora
    "lib/llvm-*/bin",  # Debian, Ubuntu
    "bin",  # conda-forge
)
_DEVICE_LIBS_BY_CLANG = (
    "amdgcn/bitcode",
    "lib*/clang/*/amdgcn/bitcode",
    "lib*/clang/*/lib/amdgcn/bitcode",
)
_DEVICE_LIBS_BY_ROOT = ("amdgcn/bitcode", "lib*/amdgcn/bitcode", "lib/*-linux-gnu/amdgcn/bitcode")
_LIBRARY_DIRS = ("lib", "lib64", "lib/*-linux-gnu")
_HIP_VERSION_FILES = ("share/hip/version", "bin/.hipVersion", "include/hip/hip_version.h")


def contains_hip(root: Path) -> bool:
    """Return whether HIP is installed in the prefix `root`, judging by its version files."""
    return any(os.access(root / name, os.R_OK) for name in _HIP_VERSION_FILES)


def core_of(root: Path) -> Path:
    """Return the real ROCm directory for `root`, which is usually `root` itself.

    AMD's newer packages install into /opt/rocm/core-X.Y. /opt/rocm then has symlinks into one of
    those directories, but no version file. An older ROCm may also be installed in /opt/rocm itself.
    """
    for core in filter(contains_hip, newest_first(root, ["core", "core-*"])):
        if not contains_hip(root) or (root / "include/hip").resolve().is_relative_to(
            core.resolve()
        ):
            return core.resolve()
    return root


def read_toolchain(root: Path, *, rocm: Version | None = None, ambient: bool = False) -> Toolchain:
    """Locate the compiler and libraries of the ROCm in `root`. Raise if any part is missing.

    With `ambient`, HIP_CLANG_PATH and HIP_DEVICE_LIB_PATH may supply parts that are outside `root`,
    as with Spack. `rocm` is the ROCm version, if the caller knows it.
    """
    hip = _hip_version(root)
    clang, device_libs = _compiler(root, ambient)
    runtime = next(newest_first(root, (f"{name}/libamdhip64.so" for name in _LIBRARY_DIRS)), None)
    if not runtime:
        raise _incomplete(root, "libamdhip64.so", "HIP's development package")
    prefixes = [root]
    # Use other prefixes only if this ROCm is split across directories, as with Spack. A
    # self-contained ROCm must not be mixed with another.
    if not clang.is_relative_to(root):
        others = os.environ.get("CMAKE_PREFIX_PATH", "").split(os.pathsep)
        prefixes += [Path(other) for other in others if other.startswith("/")]
    return Toolchain(
        root=root,
        rocm=rocm or _rocm_version(root, hip),
        hip=hip,
        clang=clang,
        device_libs=device_libs,
        library_dir=runtime.parent,
        prefixes=tuple(dict.fromkeys(prefixes)),
    )


def newest_first(directory: Path, patterns: Iterable[str]) -> Iterator[Path]:
    """Yield the paths in `directory` that match each glob pattern in turn.

    The matches of one pattern are ordered by descending version: llvm-22 comes before llvm-9.
    """
    for pattern in patterns:
        existing = (path for path in directory.glob(pattern) if path.exists())
        yield from sorted(existing, key=_numbers, reverse=True)


def _numbers(path: Path) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", str(path))]


def _compiler(root: Path, ambient: bool) -> tuple[Path, Path]:
    def from_variable(variable: str, file: str) -> list[Path]:
        directory = os.environ.get(variable) if ambient else None
        return list(newest_first(Path(directory).absolute(), [file])) if directory else []

    def bitcode(directory: Path, patterns: Iterable[str]) -> list[Path]:
        return list(newest_first(directory, (f"{pattern}/ocml.bc" for pattern in patterns)))

    bundled = list(newest_first(root, (f"{directory}/clang++" for directory in _CLANG_DIRS)))
    # A distribution may have several clangs. The one with device libraries is ROCm's.
    for clang in bundled:
        if found := bitcode(clang.parents[1], _DEVICE_LIBS_BY_CLANG):
            return clang, found[0].parent
    clangs = from_variable("HIP_CLANG_PATH", "clang++") + bundled
    if not clangs:
        raise _incomplete(root, "clang++", "ROCm's compiler (or set HIP_CLANG_PATH)")
    found = (
        bitcode(root, _DEVICE_LIBS_BY_ROOT)
        + from_variable("HIP_DEVICE_LIB_PATH", "ocml.bc")
        + bitcode(clangs[0].parents[1], _DEVICE_LIBS_BY_CLANG)
    )
    if not found:
        raise _incomplete(root, "ocml.bc", "rocm-device-libs (or set HIP_DEVICE_LIB_PATH)")
    return clangs[0], found[0].parent


def _hip_version(root: Path) -> Version:
    for file in newest_first(root, _HIP_VERSION_FILES):
        text = file.read_text(errors="replace")
        parts = dict(re.findall(r"HIP_VERSION_(MAJOR|MINOR|PATCH)[= ]+(\d+)", text))
        if "MAJOR" in parts and "MINOR" in parts:
            return Version(f"{parts['MAJOR']}.{parts['MINOR']}.{parts.get('PATCH', 0)}")
    raise _incomplete(root, "include/hip/hip_version.h", "HIP's development package")


def _rocm_version(root: Path, hip: Version) -> Version:
    file = root / ".info/version"
    text = file.read_text(errors="replace") if file.exists() else ""
    number = re.match(r"\d+(\.\d+)+", text)
    return Version(number[0] if number else f"{hip.major}.{hip.minor}")


def _incomplete(root: Path, file: str, package: str) -> MissingError:
    return MissingError(
        "incomplete-rocm",
        f"{root} is not a complete ROCm: it has no {file}",
        hint=f"install {package}, or omit --rocm to let hipbuild find or install a ROCm",
    )
