"""Create a view of the managed ROCm: a tree of symlinks to only the components a build requires.

The toolchain contains every component that any recipe has needed so far. If a build could find an
undeclared component, the same build key would give different results on different machines.
"""

import fnmatch
import os
import re
import shutil
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path, PurePosixPath

from hipbuild.base import files
from hipbuild.rocm.toolchain.debian.pins import LIBRARY_DIR, PRIVATE_DIR, DebianPins

# These locate ROCm from their own real path, so a symlink would lead them out of the view.
_COPIED = re.compile(r".*\.cmake|clang|hipcc|hipconfig")
# FindHIP links with this script, which Debian omits. Its first argument is clang's directory.
_LINKER_HELPER = '#!/bin/sh\nexport HIP_CLANG_PATH="$1"\nshift\nexec "${0%/*}/hipcc" "$@"\n'
_EMPTY_LINKER_SCRIPT = "/* To link this library, add it to requires.components in the recipe. */\n"


def make_view(home: Path, pins: DebianPins, components: Sequence[str], directory: Path) -> None:
    """Mirror the toolchain `home` in `directory`, exposing only the compiler and `components`."""
    hidden = _hidden_paths(pins, components)
    shared = {str(parent) for path in hidden for parent in PurePosixPath(path).parents}
    directory.mkdir(parents=True)
    (directory / PRIVATE_DIR).symlink_to(home / PRIVATE_DIR)
    for name, method in _parts(home, "usr", hidden, shared):
        original, path = home / name, directory / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if method == "copy":
            shutil.copy2(original, path)
        else:
            # The toolchain's own symlinks are relative, so copies of them stay inside the view.
            path.symlink_to(original.readlink() if method == "relink" else original)
    _add_placeholders(pins, components, hidden, directory)
    _add_amd_aliases(directory)


def _add_placeholders(
    pins: DebianPins, components: Sequence[str], hidden: Collection[str], directory: Path
) -> None:
    """Write an empty linker script in place of each hidden library whose headers are visible.

    A CMake package fails to load unless its library exists, and torch's CMake files load many
    packages that an extension never calls. No file is written under the library's soname, because
    the dynamic loader would try to open it.
    """
    visible = (path for name in pins.packages_for(components) for path in pins.packages[name].paths)
    for link in (path for path in visible if path.endswith(".so")):
        for library in fnmatch.filter(hidden, f"{link}.*.*"):
            for name in (link, library):
                (directory / name).unlink(missing_ok=True)
                (directory / name).write_text(_EMPTY_LINKER_SCRIPT)


def _add_amd_aliases(directory: Path) -> None:
    """Add files that projects expect from AMD's layout, such as amdclang, to `directory`."""
    for program in ("clang", "clang++", "lld"):
        for path in directory.glob(f"usr/lib/llvm/bin/{program}"):
            if path.parent.resolve().is_relative_to(directory.resolve()):
                path.with_name(f"amd{program}").symlink_to(program)
    files.write_script(directory / "usr/bin/hipcc_cmake_linker_helper", _LINKER_HELPER)
    for config in directory.glob(f"{LIBRARY_DIR}/cmake/*/*-config*.cmake"):
        # A symlink would not work: a CMake package finds ROCm's root relative to its own file.
        path = directory / "usr/lib/cmake" / config.parent.name / config.name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f'include("{config}")\n')


def _hidden_paths(pins: DebianPins, components: Sequence[str]) -> set[str]:
    """Return the paths of every package that neither the compiler nor `components` need.

    Packages that are not installed are included, since they could be installed during the build.
    """
    wanted = pins.packages_for(components)
    others = (package for name, package in pins.packages.items() if name not in wanted)
    return {path for package in others for path in package.paths}


def _parts(
    home: Path, directory: str, hidden: Collection[str], shared: Collection[str]
) -> Iterator[tuple[str, str]]:
    """Yield (path, method) for each entry needed to mirror `home / directory` without `hidden`.

    The method is `link` (symlink to the original), `relink` (copy a symlink) or `copy`. A whole
    directory gets a single symlink if possible. `shared` lists the directories for which that is
    not possible, because they contain hidden files.
    """
    parts: list[tuple[str, str]] = []
    for entry in list(os.scandir(home / directory)):
        name = f"{directory}/{entry.name}"
        if name in hidden:
            continue
        if entry.is_symlink():
            # Skip symlinks to hidden files. Those for AMD's layout do not belong to any package.
            if os.path.normpath(f"{directory}/{Path(entry).readlink()}") not in hidden:
                parts.append((name, "relink"))
        elif entry.is_dir():
            parts += _parts(home, name, hidden, shared)
        else:
            parts.append((name, "copy" if _COPIED.fullmatch(entry.name) else "link"))
    if directory not in shared and all(method == "link" for _, method in parts):
        yield directory, "link"
    else:
        yield from parts
