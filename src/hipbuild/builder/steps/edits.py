"""What a person has changed in a failed build's folder, and which of it belongs in a patch."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from hipbuild.base.errors import HipbuildError, as_hipbuild_error
from hipbuild.builder.source.patch import DiffSide, difference
from hipbuild.builder.source.times import is_compiled
from hipbuild.builder.steps.baseline import (
    CHANGED,
    SOURCE,
    SOURCE_COPY,
    Baseline,
    files_in,
    made_stamp,
    source_stamp,
)

# What tools leave when they are run by hand. It is kept, but stays out of a patch.
_TOOL_FOLDERS = ("CMakeFiles", "node_modules", "*.egg-info")
_TOOL_FOLDER_MARKERS = ("CMakeCache.txt", "pyvenv.cfg", "bdist.*", "temp.linux-*")
_TOOL_FILES = ("*.d", "*.log", "*.o", "*.orig", "*.rej", "*.swp", "*~", ".ninja_*")
_BESIDE_CMAKE_CACHE = (
    *("CMakeCache.txt", "cmake_install.cmake", "compile_commands.json"),
    *("CTestTestfile.cmake", "Makefile", "build.ninja"),
)
# A recipe's patch may have 100 MB.
_LARGEST_NEW_FILE = 20 * 10**6


@dataclass(frozen=True, kw_only=True)
class ShellEdits:
    """All that was changed. Files are named from the build's folder."""

    patch: bytes = b""
    in_patch: list[str] = field(default_factory=list)
    left_out: list[str] = field(default_factory=list)
    """Files that are no source, so that a recipe's patch cannot change them."""
    git_error: HipbuildError | None = None
    """Why there is no patch. `left_out` then also has each source file that may have changed."""

    def __bool__(self) -> bool:
        return bool(self.patch or self.left_out)


def edits_since(baseline: Baseline, root: Path, project: str) -> ShellEdits:
    """Find the edits. git is run only if a file of the source has been touched."""
    present = files_in(root)
    of_source, others = _touched(baseline, root, present)
    # A stash or a commit is work too, but `git status` also writes there.
    repositories = {n.partition("/.git/")[0] + "/.git" for n in others if _is_git_object(n)}
    left_out = sorted([*repositories, *(name for name in others if "/.git/" not in name)])
    if not of_source:
        return ShellEdits(left_out=left_out)
    top = Path(SOURCE)
    from_top = {name: str(Path(name).relative_to(top)) for name in of_source}
    old = DiffSide(root / SOURCE_COPY, [from_top[n] for n in of_source if n in baseline.source])
    new = DiffSide(root / top, [from_top[n] for n in of_source if n in present])
    try:
        patch, names = difference(old, new, Path(project).relative_to(top))
    except (HipbuildError, OSError) as error:
        return ShellEdits(left_out=[*of_source, *left_out], git_error=as_hipbuild_error(error))
    return ShellEdits(patch=patch, in_patch=[f"{top}/{name}" for name in names], left_out=left_out)


@contextmanager
def counting_as_generated(baseline: Baseline, root: Path) -> Iterator[None]:
    """Take what is written meanwhile for the build's, unless it is the source's or the person's."""
    of_source, others = _touched(baseline, root, files_in(root))
    own = {*baseline.source, *of_source, *others}
    try:
        yield
    finally:
        present = files_in(root)
        of_source, others = _touched(baseline, root, present)
        baseline.made |= {name: made_stamp(present[name]) for name in others if name not in own}
        # A new file among the source may as well have come from an editor, so it is kept.
        baseline.made |= {name: CHANGED for name in of_source if name not in own}
        baseline.save(root)


def _touched(
    baseline: Baseline, root: Path, present: dict[str, os.stat_result]
) -> tuple[list[str], list[str]]:
    """Return the files that may have changed: those for a patch, and the others."""
    of_source = [
        name
        for name, stamp in baseline.source.items()
        if name not in present or source_stamp(present[name]) != stamp
    ]
    others: list[str] = []
    source_folders = {Path(SOURCE)}
    source_folders |= {above for name in baseline.source for above in Path(name).parents}
    for name, status in present.items():
        if name in baseline.source or baseline.made.get(name) == made_stamp(status):
            continue
        is_new_source = (
            name not in baseline.made
            and name.startswith(f"{SOURCE}/")
            and status.st_size <= _LARGEST_NEW_FILE
            and not _is_from_a_tool(root, Path(name), source_folders)
        )
        (of_source if is_new_source else others).append(name)
    return sorted(of_source), others


def _is_from_a_tool(root: Path, name: Path, source_folders: set[Path]) -> bool:
    if ".git" in name.parts or any(map(name.match, _TOOL_FILES)) or is_compiled(root / name):
        return True
    if name.name in _BESIDE_CMAKE_CACHE and (root / name.parent / "CMakeFiles").is_dir():
        return True
    return any(_is_tool_folder(root / each) for each in name.parents if each not in source_folders)


def _is_tool_folder(folder: Path) -> bool:
    if (folder / "CMakeLists.txt").exists():
        return False
    is_marked = any(any(folder.glob(marker)) for marker in _TOOL_FOLDER_MARKERS)
    return is_marked or any(map(folder.match, _TOOL_FOLDERS))


def _is_git_object(name: str) -> bool:
    return "/objects/" in name.partition("/.git")[2] and "/.git/" in name
