"""Find the user's edits in a failed build's directory, and turn source edits into a patch."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from hipbuild.base.errors import HipbuildError, as_hipbuild_error
from hipbuild.builder.source.patch import DiffSide, create_patch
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

# Files that tools create when the user runs them by hand. They are kept, but not put in a patch.
_TOOL_DIRECTORIES = ("CMakeFiles", "node_modules", "*.egg-info")
_TOOL_DIRECTORY_MARKERS = ("CMakeCache.txt", "pyvenv.cfg", "bdist.*", "temp.linux-*")
_TOOL_FILES = ("*.d", "*.log", "*.o", "*.orig", "*.rej", "*.swp", "*~", ".ninja_*")
_BESIDE_CMAKE_CACHE = (
    *("CMakeCache.txt", "cmake_install.cmake", "compile_commands.json"),
    *("CTestTestfile.cmake", "Makefile", "build.ninja"),
)
# A recipe's patch is limited to 100 MB in total.
_MAX_NEW_FILE_SIZE = 20 * 10**6


@dataclass(frozen=True, kw_only=True)
class ShellEdits:
    """The changes that the user made to a failed build's directory, with paths relative to it."""

    patch: bytes = b""
    in_patch: list[str] = field(default_factory=list)
    not_in_patch: list[str] = field(default_factory=list)
    """Changed files that are not source files, and so cannot go into a recipe's patch."""
    git_error: HipbuildError | None = None
    """The error if git failed to create the patch. All changed files are then in `not_in_patch`."""

    def __bool__(self) -> bool:
        return bool(self.patch or self.not_in_patch)


def edits_since(baseline: Baseline, root: Path, project: str) -> ShellEdits:
    """Return the user's changes to the build directory `root` since `baseline` was taken.

    git is needed only if a source file was touched.
    """
    present = files_in(root)
    sources, others = _touched(baseline, root, present)
    # Report repositories with new objects (a commit or a stash), but not what `git status` writes.
    repositories = {n.partition("/.git/")[0] + "/.git" for n in others if _is_git_object(n)}
    not_in_patch = sorted([*repositories, *(name for name in others if "/.git/" not in name)])
    if not sources:
        return ShellEdits(not_in_patch=not_in_patch)
    top = Path(SOURCE)
    from_top = {name: str(Path(name).relative_to(top)) for name in sources}
    old = DiffSide(root / SOURCE_COPY, [from_top[n] for n in sources if n in baseline.source])
    new = DiffSide(root / top, [from_top[n] for n in sources if n in present])
    try:
        patch, names = create_patch(old, new, Path(project).relative_to(top))
    except (HipbuildError, OSError) as error:
        return ShellEdits(
            not_in_patch=[*sources, *not_in_patch], git_error=as_hipbuild_error(error)
        )
    return ShellEdits(
        patch=patch, in_patch=[f"{top}/{name}" for name in names], not_in_patch=not_in_patch
    )


@contextmanager
def counting_as_generated(baseline: Baseline, root: Path) -> Iterator[None]:
    """Add the files that the `with` block writes to `baseline`, as build output and not edits.

    Source files, and files that the user had already edited, are not affected.
    """
    sources, others = _touched(baseline, root, files_in(root))
    not_generated = {*baseline.source, *sources, *others}
    try:
        yield
    finally:
        present = files_in(root)
        sources, others = _touched(baseline, root, present)
        baseline.made |= {
            name: made_stamp(present[name]) for name in others if name not in not_generated
        }
        # A new file in the source tree could also be from an editor, so it counts as changed.
        baseline.made |= {name: CHANGED for name in sources if name not in not_generated}
        baseline.save(root)


def _touched(
    baseline: Baseline, root: Path, present: dict[str, os.stat_result]
) -> tuple[list[str], list[str]]:
    """Return the files that may have changed since `baseline`: (source files, other files)."""
    sources = [
        name
        for name, stamp in baseline.source.items()
        if name not in present or source_stamp(present[name]) != stamp
    ]
    others: list[str] = []
    source_dirs = {Path(SOURCE)}
    source_dirs |= {parent for name in baseline.source for parent in Path(name).parents}
    for name, status in present.items():
        if name in baseline.source or baseline.made.get(name) == made_stamp(status):
            continue
        is_new_source = (
            name not in baseline.made
            and name.startswith(f"{SOURCE}/")
            and status.st_size <= _MAX_NEW_FILE_SIZE
            and not _is_from_a_tool(root, Path(name), source_dirs)
        )
        (sources if is_new_source else others).append(name)
    return sorted(sources), others


def _is_from_a_tool(root: Path, name: Path, source_dirs: set[Path]) -> bool:
    if ".git" in name.parts or any(map(name.match, _TOOL_FILES)) or is_compiled(root / name):
        return True
    if name.name in _BESIDE_CMAKE_CACHE and (root / name.parent / "CMakeFiles").is_dir():
        return True
    return any(
        _is_tool_directory(root / parent) for parent in name.parents if parent not in source_dirs
    )


def _is_tool_directory(directory: Path) -> bool:
    if (directory / "CMakeLists.txt").exists():
        return False
    is_marked = any(any(directory.glob(marker)) for marker in _TOOL_DIRECTORY_MARKERS)
    return is_marked or any(map(directory.match, _TOOL_DIRECTORIES))


def _is_git_object(name: str) -> bool:
    return "/objects/" in name.partition("/.git")[2] and "/.git/" in name
