"""Identify an existing ROCm installation for the build key, independently of its path.

A build can see the entire installation, so every component counts, even if it is not required.
"""

import functools
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from hipbuild.base import files, process
from hipbuild.base.records import digest_of
from hipbuild.base.toml import parse_toml
from hipbuild.base.value_cache import ValueCache
from hipbuild.gpu.binaries.elf import read_linkage
from hipbuild.rocm.toolchain.model import Toolchain

_CMAKE_PARENTS = ("lib*/cmake", "lib/*-linux-gnu/cmake", "share/cmake")
_COMPILER_FILES = ("clang", "clang-linker-wrapper", "clang-offload-bundler", "lld", "*.cfg")
# For a prefix that ROCm shares with other software, such as /usr or a conda environment.
_ROCM_NAME = re.compile(
    r"(lib)?(amd|aotriton|ck\b|ck_|composable|half|hip|hsa|migraphx|miopen|rccl|roc|rpp|thrust)",
    re.IGNORECASE,
)


def identity_of(
    toolchain: Toolchain, components: Sequence[str], value_cache: ValueCache
) -> dict[str, str]:
    """Return digests of a toolchain's compiler, its installed files, and each of `components`."""

    def digest(paths: Iterable[Path]) -> str:
        return digest_of(
            [value_cache.sha256_of(path) for path in paths if os.access(path, os.R_OK)]
        )

    banner = process.run([toolchain.clang, "--version"]).stdout
    installed = sorted(_installed_names(toolchain))
    return {
        "rocm": str(toolchain.rocm),
        "hip": str(toolchain.hip),
        "compiler": banner.partition("\n")[0],
        # A wrapper or a rebuilt compiler has the same banner.
        "program": digest(_compiler_files(toolchain, banner)),
        "device-libs": digest(sorted(toolchain.device_libs.glob("*.bc"))),
        "hip-headers": digest(_headers_of(toolchain, "hip")),
        "installed": digest_of([installed, digest(_version_files(toolchain))]),
    } | {
        name: digest([*evidence_of(toolchain, name), *_headers_of(toolchain, name)])
        for name in components
    }


def evidence_of(toolchain: Toolchain, component: str) -> list[Path]:
    """Return the files, usually CMake configs, that identify a component's installed version.

    The list is empty if the component is not installed.
    """
    package = [f"{parent}/{component}/*[cC]onfig*.cmake" for parent in _CMAKE_PARENTS]
    for prefix in toolchain.prefixes:
        for pattern in _special_components().get(component, package):
            if found := sorted(filter(Path.is_file, prefix.glob(pattern))):
                return found
    return []


@functools.cache
def _special_components() -> dict[str, list[str]]:
    return parse_toml(Path(__file__).with_name("components.toml").read_text(encoding="utf-8"))


def _compiler_files(toolchain: Toolchain, banner: str) -> Iterator[Path]:
    """Yield the files that make up a toolchain's compiler, to be hashed for the build key.

    These are clang (possibly a wrapper script), the real programs, and LLVM's shared libraries.
    `banner` is the output of `clang --version`.
    """
    yield toolchain.clang
    installed_dir = re.search(r"^InstalledDir: (.+)", banner, re.MULTILINE)
    programs = Path(installed_dir[1]) if installed_dir else toolchain.clang.resolve().parent
    for pattern in _COMPILER_FILES:
        yield from sorted(filter(Path.is_file, programs.glob(pattern)))
    clang = programs / "clang"
    linkage = read_linkage(clang) if os.access(clang, os.R_OK) else None
    directories = (programs.parent / "lib", programs.parent / "lib64", toolchain.library_dir)
    for name in linkage.needed if linkage else ():
        if name.startswith(("libLLVM", "libclang")):
            yield from [
                directory / name for directory in directories if (directory / name).is_file()
            ][:1]


def _headers_of(toolchain: Toolchain, component: str) -> list[Path]:
    directories = (prefix / "include" / component for prefix in toolchain.prefixes)
    paths = (
        path
        for directory in directories
        if directory.is_dir()
        for path in files.files_below(directory)
    )
    return sorted(filter(Path.is_file, paths))


def _installed_names(toolchain: Toolchain) -> Iterator[str]:
    """Yield the names of ROCm's entries in a toolchain's bin, include and lib directories."""
    library_dir = os.path.relpath(toolchain.library_dir, toolchain.root)
    for prefix in toolchain.prefixes:
        for directory in ("bin", "include", library_dir):
            yield from (
                ascii(f"{directory}/{path.name}") for path in _rocm_entries(prefix, directory)
            )


def _version_files(toolchain: Toolchain) -> Iterator[Path]:
    for prefix in toolchain.prefixes:
        for parent in _CMAKE_PARENTS:
            for package in _rocm_entries(prefix, parent):
                yield from sorted(filter(Path.is_file, package.glob("*[cC]onfig*.cmake")))
    for component in _special_components():
        yield from evidence_of(toolchain, component)


def _rocm_entries(prefix: Path, directory: str) -> list[Path]:
    """Return the files and subdirectories in `prefix / directory` that belong to ROCm.

    `directory` may be a glob, such as `lib*/cmake`. In a prefix that has only ROCm, such as
    /opt/rocm, every entry counts. In a shared prefix such as /usr, only ROCm-like names count.
    """
    is_all_rocm = (prefix / ".info/version").exists()
    paths = prefix.glob(f"{directory}/[!._]*")
    return sorted(path for path in paths if is_all_rocm or _ROCM_NAME.match(path.name))
