"""Lay a package out in a toolchain's folder, and make its programs run from there."""

import lzma
import os
import re
import shutil
import tarfile
from collections.abc import Callable
from pathlib import Path, PurePosixPath
from typing import Literal

from hipbuild.base import files
from hipbuild.base.bundled_programs import patchelf
from hipbuild.gpu.binaries import ar
from hipbuild.gpu.binaries.elf import read_linkage, weaken_undefined_symbols
from hipbuild.gpu.binaries.window import open_window
from hipbuild.rocm.toolchain.debian.pins import LIBRARY_DIR, PRIVATE_DIR, DebianPackage
from hipbuild.rocm.toolchain.model import LOADER_NAME

Part = Literal["all", "no kernels", "kernels"]

# What rocBLAS and hipBLASLt read once they run on a GPU. The small list for each GPU is not meant.
_KERNEL_FILE = re.compile(rf"{LIBRARY_DIR}/\w+/(\d+/)?library/(?!TensileLibrary_(lazy_)?gfx).+")
LEFT_OUT = ("usr/share/doc", "usr/share/man", "usr/share/lintian")
_LOADER = f"{PRIVATE_DIR}/{LOADER_NAME}"
# Many projects expect AMD's layout below ROCM_PATH. When a file matches, these link to its target.
_AMD_LINKS = {
    rf"(?P<target>{LIBRARY_DIR}/(lib[^/]+\.so[.\d]*))": [r"usr/lib/\2"],
    rf"(?P<target>{LIBRARY_DIR}/cmake/hip/FindHIP)/run_hipcc.cmake": ["usr/lib/cmake/hip/FindHIP"],
    rf"(?P<target>{LIBRARY_DIR}/cmake/hip/FindHIP.cmake)": ["usr/lib/cmake/hip/FindHIP.cmake"],
    r"(?P<target>usr/lib/llvm-\d+)/bin/clang\+\+": ["usr/llvm", "usr/lib/llvm"],
    r"(?P<target>usr/lib/llvm-\d+/bin/(clang|clang\+\+))": [r"usr/bin/amd\2"],
    r"(?P<target>.*/amdgcn)/bitcode/ocml.bc": ["usr/amdgcn"],
}


def unpack(
    deb: Path, home: Path, package: DebianPackage, part: Part, on_read: Callable[[int], None]
) -> bool:
    """Unpack a part of `deb` into `home`. Return whether kernel files were left out.

    `on_read` is told how far into the file the work has come.
    """
    lacks_kernels = False
    with open_window(deb) as window, deb.open("rb") as file:
        file.seek(dict(ar.members(window))["data.tar.xz"].start)
        with lzma.open(file) as plain, tarfile.open(fileobj=plain, mode="r:") as archive:
            for member in archive:
                on_read(file.tell())
                place = None if member.isdir() else _place(member.name, package.private)
                if place and package.paths and not any(map(place.is_relative_to, package.paths)):
                    continue  # The pins leave this file out, or give it to another package.
                is_kernel_file = bool(_KERNEL_FILE.fullmatch(str(place)))
                if is_kernel_file and part == "no kernels":
                    lacks_kernels = True
                elif place and (is_kernel_file or part != "kernels"):
                    _extract(archive, member, home, place, lambda: on_read(file.tell()))
                    if member.isreg() and not package.private:
                        _use_private_libraries(home / place, home)
                        _make_linkable(home / place)
                    _link_as_amd_has_it(place, home)
    return lacks_kernels


def _place(name: str, private: bool) -> PurePosixPath | None:
    path = PurePosixPath(name)
    if path.parts[0] != "usr" or ".." in path.parts or any(map(path.is_relative_to, LEFT_OUT)):
        return None
    if not private:
        return path
    is_library = str(path.parent) == LIBRARY_DIR and ".so" in path.name
    return PurePosixPath(PRIVATE_DIR, path.name) if is_library else None


def _extract(
    archive: tarfile.TarFile,
    member: tarfile.TarInfo,
    home: Path,
    place: PurePosixPath,
    on_chunk: Callable[[], None],
) -> None:
    path = home / place
    path.parent.mkdir(parents=True, exist_ok=True)
    path.unlink(missing_ok=True)
    original = _place(member.linkname, place.parts[0] == PRIVATE_DIR) if member.islnk() else None
    if member.issym():
        target = member.linkname
        if target.startswith("/"):
            target = os.path.relpath(f"{home}{target}", path.parent)
        path.symlink_to(target)
    elif original:
        shutil.copy(home / original, path)
    elif content := archive.extractfile(member):
        with files.create(path, executable=bool(member.mode & 0o100)) as output:
            while chunk := content.read(files.CHUNK):
                output.write(chunk)
                on_chunk()


def _link_as_amd_has_it(place: PurePosixPath, home: Path) -> None:
    for pattern, links in _AMD_LINKS.items():
        if found := re.fullmatch(pattern, str(place)):
            for link in links:
                path, target = home / found.expand(link), home / found["target"]
                path.parent.mkdir(parents=True, exist_ok=True)
                path.unlink(missing_ok=True)
                path.symlink_to(os.path.relpath(target, path.parent))


def _use_private_libraries(path: Path, home: Path) -> None:
    linkage = read_linkage(path)
    if linkage and linkage.interpreter:
        folders = (os.path.relpath(home / name, path.parent) for name in (PRIVATE_DIR, LIBRARY_DIR))
        # RPATH, unlike RUNPATH, also serves the libraries that the program loads.
        patchelf(path, "--force-rpath", "--set-rpath", ":".join(f"$ORIGIN/{f}" for f in folders))
        patchelf(path, "--set-interpreter", home / _LOADER)
    elif linkage and linkage.search_path:
        # A library with a RUNPATH of its own would ignore the program's.
        patchelf(path, "--remove-rpath")


def point_programs_at_loader(home: Path) -> None:
    """Mend a moved toolchain. The loader's path is the only absolute one in it."""
    for program in list(filter(_is_program, (home / "usr").rglob("[!.]*"))):
        with files.draft_of(program) as draft:
            patchelf(program, "--set-interpreter", home / _LOADER, "--output", draft)
            shutil.copymode(program, draft)
            draft.replace(program)


def make_linkable(home: Path) -> None:
    """Do for a toolchain of 0.1.0 what unpacking now does for each library."""
    for path in (home / "usr/lib").rglob("*"):
        if path.is_file() and not path.is_symlink():
            _make_linkable(path)


def _make_linkable(path: Path) -> None:
    """Let any linker take a library, with no flag that a project could lose.

    It needs a newer glibc than the linker sees, which refuses its undefined symbols unless
    those are weak. The loader still binds them all, and still demands their versions.
    """
    linkage = read_linkage(path) if path.match("lib*.so*") else None
    if linkage and linkage.cpu == "x64":  # clang also has libraries for 32 bits.
        weaken_undefined_symbols(path)


def _is_program(path: Path) -> bool:
    is_executable = not path.is_symlink() and path.is_file() and path.stat().st_mode & 0o100
    linkage = read_linkage(path) if is_executable else None
    return bool(linkage and linkage.interpreter)
