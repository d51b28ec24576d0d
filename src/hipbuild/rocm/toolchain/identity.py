"""What stands in a build key for a ROCm that is used as it is. It holds no path.

A build sees all of such a ROCm, so every component in it counts, declared or not.
"""

import functools
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from hipbuild.base import files, process
from hipbuild.base.memo import Memo
from hipbuild.base.records import digest_of
from hipbuild.base.toml import parse_toml
from hipbuild.gpu.binaries.elf import read_linkage
from hipbuild.rocm.toolchain.model import Toolchain

_CMAKE_PARENTS = ("lib*/cmake", "lib/*-linux-gnu/cmake", "share/cmake")
_COMPILER_FILES = ("clang", "clang-linker-wrapper", "clang-offload-bundler", "lld", "*.cfg")
# For a prefix that ROCm shares with other software, such as /usr or a conda environment.
_ROCM_NAME = re.compile(
    r"(lib)?(amd|aotriton|ck\b|ck_|composable|half|hip|hsa|migraphx|miopen|rccl|roc|rpp|thrust)",
    re.IGNORECASE,
)


def identity_of(toolchain: Toolchain, components: Sequence[str], memo: Memo) -> dict[str, str]:
    """Return digests of the compiler, of all that is installed, and of each of `components`."""

    def digest(paths: Iterable[Path]) -> str:
        return digest_of([memo.sha256_of(path) for path in paths if os.access(path, os.R_OK)])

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
    """Return files that show the component to be there, and that change with its version."""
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
    """Yield what is called as clang, the real programs behind it, and LLVM's own libraries."""
    yield toolchain.clang
    stated = re.search(r"^InstalledDir: (.+)", banner, re.MULTILINE)
    programs = Path(stated[1]) if stated else toolchain.clang.resolve().parent
    for pattern in _COMPILER_FILES:
        yield from sorted(filter(Path.is_file, programs.glob(pattern)))
    clang = programs / "clang"
    linkage = read_linkage(clang) if os.access(clang, os.R_OK) else None
    folders = (programs.parent / "lib", programs.parent / "lib64", toolchain.library_dir)
    for name in linkage.needed if linkage else ():
        if name.startswith(("libLLVM", "libclang")):
            yield from [folder / name for folder in folders if (folder / name).is_file()][:1]


def _headers_of(toolchain: Toolchain, component: str) -> list[Path]:
    folders = (prefix / "include" / component for prefix in toolchain.prefixes)
    paths = (path for folder in folders if folder.is_dir() for path in files.files_below(folder))
    return sorted(filter(Path.is_file, paths))


def _installed_names(toolchain: Toolchain) -> Iterator[str]:
    """Yield the names of programs, headers and libraries. A library's holds its version."""
    library_dir = os.path.relpath(toolchain.library_dir, toolchain.root)
    for prefix in toolchain.prefixes:
        for folder in ("bin", "include", library_dir):
            yield from (ascii(f"{folder}/{path.name}") for path in _rocms_own(prefix, folder))


def _version_files(toolchain: Toolchain) -> Iterator[Path]:
    for prefix in toolchain.prefixes:
        for parent in _CMAKE_PARENTS:
            for package in _rocms_own(prefix, parent):
                yield from sorted(filter(Path.is_file, package.glob("*[cC]onfig*.cmake")))
    for component in _special_components():
        yield from evidence_of(toolchain, component)


def _rocms_own(prefix: Path, folder: str) -> list[Path]:
    """Return what belongs to ROCm in the folders that match. In AMD's own prefix, all does."""
    is_all_rocm = (prefix / ".info/version").exists()
    paths = prefix.glob(f"{folder}/[!._]*")
    return sorted(path for path in paths if is_all_rocm or _ROCM_NAME.match(path.name))
