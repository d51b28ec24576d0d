"""Show a build only a part of the managed ROCm: a folder of links, laid out like the whole.

The toolchain holds whatever any recipe has ever asked for. A build that found an undeclared
component there would get other bytes than on a machine without it, under the same key.
"""

import fnmatch
import os
import re
import shutil
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path, PurePosixPath

from hipbuild.base import files
from hipbuild.rocm.toolchain.debian.pins import LIBRARY_DIR, PRIVATE_DIR, DebianPins

# These find the rest of ROCm from their own real path, so a link would lead them out of the view.
_COPIED = re.compile(r".*\.cmake|clang|hipcc|hipconfig")
# FindHIP links with this, and Debian leaves it out. Its first argument is clang's folder.
_LINKER_HELPER = '#!/bin/sh\nexport HIP_CLANG_PATH="$1"\nshift\nexec "${0%/*}/hipcc" "$@"\n'
_EMPTY_LINKER_SCRIPT = "/* To link this library, add it to requires.components in the recipe. */\n"


def make_view(home: Path, pins: DebianPins, components: Sequence[str], folder: Path) -> None:
    """Fill the new `folder` with the compiler and `components` of the toolchain in `home`."""
    hidden = _hidden_paths(pins, components)
    shared = {str(parent) for path in hidden for parent in PurePosixPath(path).parents}
    folder.mkdir(parents=True)
    (folder / PRIVATE_DIR).symlink_to(home / PRIVATE_DIR)
    for name, how in _parts(home, "usr", hidden, shared):
        original, path = home / name, folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if how == "copy":
            shutil.copy2(original, path)
        else:
            # The toolchain's own links are relative, so the same text stays inside the view.
            path.symlink_to(original.readlink() if how == "relink" else original)
    _add_placeholders(pins, components, hidden, folder)
    _add_amds_names(folder)


def _add_placeholders(
    pins: DebianPins, components: Sequence[str], hidden: Collection[str], folder: Path
) -> None:
    """Write an empty linker script for each library of which only the headers are visible.

    A CMake package fails to load unless its library exists, and torch's CMake files load many that
    an extension never calls. The soname gets no placeholder, because the loader would open it.
    """
    visible = (path for name in pins.packages_for(components) for path in pins.packages[name].paths)
    for link in (path for path in visible if path.endswith(".so")):
        for library in fnmatch.filter(hidden, f"{link}.*.*"):
            for name in (link, library):
                (folder / name).unlink(missing_ok=True)
                (folder / name).write_text(_EMPTY_LINKER_SCRIPT)


def _add_amds_names(folder: Path) -> None:
    """Add the programs and the CMake files that projects expect of AMD's own ROCm."""
    for program in ("clang", "clang++", "lld"):
        for path in folder.glob(f"usr/lib/llvm/bin/{program}"):
            if path.parent.resolve().is_relative_to(folder.resolve()):
                path.with_name(f"amd{program}").symlink_to(program)
    files.write_script(folder / "usr/bin/hipcc_cmake_linker_helper", _LINKER_HELPER)
    for config in folder.glob(f"{LIBRARY_DIR}/cmake/*/*-config*.cmake"):
        # A link would not do: a package climbs from its own file to find ROCm's root.
        path = folder / "usr/lib/cmake" / config.parent.name / config.name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f'include("{config}")\n')


def _hidden_paths(pins: DebianPins, components: Sequence[str]) -> set[str]:
    """Return the paths of all other packages, installed or not: one may be arriving just now."""
    wanted = pins.packages_for(components)
    others = (package for name, package in pins.packages.items() if name not in wanted)
    return {path for package in others for path in package.paths}


def _parts(
    home: Path, folder: str, hidden: Collection[str], shared: Collection[str]
) -> Iterator[tuple[str, str]]:
    """Yield each path that the view needs of `folder`, and how it is made.

    One link serves for a whole folder of plain files, unless it is `shared` with hidden ones.
    """
    parts: list[tuple[str, str]] = []
    for entry in list(os.scandir(home / folder)):
        name = f"{folder}/{entry.name}"
        if name in hidden:
            continue
        if entry.is_symlink():
            # Such as the links in AMD's layout, which belong to no package.
            if os.path.normpath(f"{folder}/{Path(entry).readlink()}") not in hidden:
                parts.append((name, "relink"))
        elif entry.is_dir():
            parts += _parts(home, name, hidden, shared)
        else:
            parts.append((name, "copy" if _COPIED.fullmatch(entry.name) else "link"))
    if folder not in shared and all(how == "link" for _, how in parts):
        yield folder, "link"
    else:
        yield from parts
