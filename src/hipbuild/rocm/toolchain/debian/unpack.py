"""Unpack a package into a toolchain's directory, and patch its programs to run from there."""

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
from hipbuild.gpu.binaries.byte_range import open_byte_range
from hipbuild.gpu.binaries.elf import read_linkage, weaken_undefined_symbols
from hipbuild.rocm.toolchain.debian.pins import LIBRARY_DIR, PRIVATE_DIR, DebianPackage
from hipbuild.rocm.toolchain.model import LOADER_NAME

Part = Literal["all", "no kernels", "kernels"]

# The kernel files that rocBLAS and hipBLASLt load on a GPU, except each GPU's small index file.
_KERNEL_FILE = re.compile(rf"{LIBRARY_DIR}/\w+/(\d+/)?library/(?!TensileLibrary_(lazy_)?gfx).+")
LEFT_OUT = ("usr/share/doc", "usr/share/man", "usr/share/lintian")
_LOADER = f"{PRIVATE_DIR}/{LOADER_NAME}"
# Many projects expect AMD's layout under ROCM_PATH. For each file that matches a pattern, the
# listed paths become symlinks to the pattern's `target` group.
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
    """Unpack `deb` into the toolchain directory `home`, and patch its binaries to run there.

    `part` selects all files, only the precompiled GPU kernels, or all but those kernels. Return
    whether any kernels were skipped. `on_read` is called with the number of bytes read so far.
    """
    skipped_kernels = False
    with open_byte_range(deb) as window, deb.open("rb") as file:
        file.seek(dict(ar.members(window))["data.tar.xz"].start)
        with lzma.open(file) as plain, tarfile.open(fileobj=plain, mode="r:") as archive:
            for member in archive:
                on_read(file.tell())
                destination = None if member.isdir() else _destination(member.name, package.private)
                if (
                    destination
                    and package.paths
                    and not any(map(destination.is_relative_to, package.paths))
                ):
                    continue  # The pins exclude this file, or assign it to another package.
                is_kernel_file = bool(_KERNEL_FILE.fullmatch(str(destination)))
                if is_kernel_file and part == "no kernels":
                    skipped_kernels = True
                elif destination and (is_kernel_file or part != "kernels"):
                    _extract(archive, member, home, destination, lambda: on_read(file.tell()))
                    if member.isreg() and not package.private:
                        _use_private_libraries(home / destination, home)
                        _make_linkable(home / destination)
                    _add_amd_layout_links(destination, home)
    return skipped_kernels


def _destination(name: str, private: bool) -> PurePosixPath | None:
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
    destination: PurePosixPath,
    on_chunk: Callable[[], None],
) -> None:
    path = home / destination
    path.parent.mkdir(parents=True, exist_ok=True)
    path.unlink(missing_ok=True)
    original = (
        _destination(member.linkname, destination.parts[0] == PRIVATE_DIR)
        if member.islnk()
        else None
    )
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


def _add_amd_layout_links(destination: PurePosixPath, home: Path) -> None:
    for pattern, links in _AMD_LINKS.items():
        if found := re.fullmatch(pattern, str(destination)):
            for link in links:
                path, target = home / found.expand(link), home / found["target"]
                path.parent.mkdir(parents=True, exist_ok=True)
                path.unlink(missing_ok=True)
                path.symlink_to(os.path.relpath(target, path.parent))


def _use_private_libraries(path: Path, home: Path) -> None:
    linkage = read_linkage(path)
    if linkage and linkage.interpreter:
        directories = (
            os.path.relpath(home / name, path.parent) for name in (PRIVATE_DIR, LIBRARY_DIR)
        )
        # RPATH, unlike RUNPATH, also applies to the libraries that the program loads.
        patchelf(
            path, "--force-rpath", "--set-rpath", ":".join(f"$ORIGIN/{f}" for f in directories)
        )
        patchelf(path, "--set-interpreter", home / _LOADER)
    elif linkage and linkage.search_path:
        # A library with a RUNPATH of its own would ignore the program's.
        patchelf(path, "--remove-rpath")


def point_programs_at_loader(home: Path) -> None:
    """Repair a toolchain that was moved to `home`, by updating its programs' ELF interpreter.

    The interpreter (the dynamic loader) is the only absolute path in the toolchain.
    """
    for program in list(filter(_is_program, (home / "usr").rglob("[!.]*"))):
        with files.temporary_path_for(program) as temp_file:
            patchelf(program, "--set-interpreter", home / _LOADER, "--output", temp_file)
            shutil.copymode(program, temp_file)
            temp_file.replace(program)


def make_linkable(home: Path) -> None:
    """Mark the undefined symbols of all libraries in the toolchain `home` as weak.

    This upgrades a toolchain installed by hipbuild 0.1.0. Later versions do it while unpacking.
    """
    for path in (home / "usr/lib").rglob("*"):
        if path.is_file() and not path.is_symlink():
            _make_linkable(path)


def _make_linkable(path: Path) -> None:
    """Mark a library's undefined symbols as weak, so that linking to it needs no extra flags.

    The library needs a newer glibc than the host's, so the linker would otherwise reject those
    symbols, and a project could drop a flag that allows them. The dynamic loader still binds the
    symbols, and still checks their versions.
    """
    linkage = read_linkage(path) if path.match("lib*.so*") else None
    if linkage and linkage.cpu == "x64":  # clang also has 32-bit libraries.
        weaken_undefined_symbols(path)


def _is_program(path: Path) -> bool:
    is_executable = not path.is_symlink() and path.is_file() and path.stat().st_mode & 0o100
    linkage = read_linkage(path) if is_executable else None
    return bool(linkage and linkage.interpreter)
