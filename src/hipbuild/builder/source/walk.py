"""List the files of a user's directory that belong to the source."""

import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from hipbuild.base import events
from hipbuild.base.errors import MissingError
from hipbuild.builder.source.git import git

FileState = Literal["committed", "edited", "untracked"]
"""A file's status in git. Outside a repository, every file counts as edited."""

_Listing = dict[Path, FileState]
"""The git status of each file that git does not ignore, and of its parent directories."""

_WHEELHOUSE_MARKER = "wheelhouse.json"
# Outside a repository, a directory with one of these counts as a venv, a cache or a build tree.
_OUTPUT_MARKERS = ("pyvenv.cfg", "CACHEDIR.TAG", "CMakeCache.txt")
_LEFT_BY_CMAKE = ("CMakeCache.txt", "CMakeFiles")
_OUTSIDE_ANY_REPOSITORY = "not a git repository (or any"


@dataclass(frozen=True)
class TreeEntry:
    """A file or a symlink in the build's copy of a directory."""

    name: Path
    original: Path
    link: str | None = None
    """The link's target, if this is a symlink in the copy."""
    state: FileState = "edited"


def source_files(root: Path, own_dirs: tuple[Path, ...], *, uses_git: bool) -> Iterator[TreeEntry]:
    """Yield the files and symlinks under `root` that belong in a build's copy of the source.

    Ignored files, build output and `own_dirs` are left out. `root` must be a resolved path.
    """
    listing = _git_listing(root) if uses_git else None
    return _Walk(own_dirs, ((root, Path()),), listing).files(root, Path())


@dataclass(frozen=True)
class _Walk:
    """A recursive walk of a source directory.

    Its methods take a path on disk, and as `name` the relative path in the build's copy.
    """

    own_dirs: tuple[Path, ...]
    roots: tuple[tuple[Path, Path], ...]
    """(real path, path in the copy) for the source root and each symlinked directory entered."""
    listing: _Listing | None

    def files(self, directory: Path, name: Path) -> Iterator[TreeEntry]:
        for path in sorted(directory.iterdir()):
            if not self._is_source(path):
                continue
            if path.is_symlink():
                yield from self._link(path, name / path.name)
            elif path.is_dir():
                yield from self._subdirectory(path, name / path.name)
            elif path.is_file():
                state = self.listing[path] if self.listing else "edited"
                yield TreeEntry(name / path.name, path, state=state)

    def _is_source(self, path: Path) -> bool:
        if path.name == ".git":
            return False
        if self._is_tracked(path):
            # A committed wheelhouse would change the source with each build.
            return not (path in self.own_dirs and self._is_tracked(path / _WHEELHOUSE_MARKER))
        if self.listing is not None and path not in self.listing:
            return False
        if path.name == "__pycache__" or self._is_own(path):
            return False
        return self.listing is not None or not _looks_like_output(path)

    def _is_tracked(self, path: Path) -> bool:
        return (self.listing or {}).get(path, "untracked") != "untracked"

    def _is_own(self, path: Path) -> bool:
        """Return whether a path is a wheelhouse, hipbuild's cache, or its stdout or stderr file."""
        if os.path.isdir(path):  # noqa: PTH112
            return path.resolve() in self.own_dirs or os.path.lexists(path / _WHEELHOUSE_MARKER)
        for descriptor in (1, 2):  # As with nohup.out, slurm-N.out or `2> log`.
            with suppress(OSError):
                if os.path.samestat(path.stat(), os.fstat(descriptor)):
                    return True
        return False

    def _subdirectory(self, directory: Path, name: Path) -> Iterator[TreeEntry]:
        if any(
            directory == root for root, _ in self.roots
        ):  # A link led to a parent of the source.
            yield TreeEntry(name, directory, link=self._relative_target(directory, name))
            return
        inner = _git_listing(directory) if (directory / ".git").exists() else None
        is_empty = self._is_tracked(directory) and not any(directory.iterdir())
        if is_empty and any((above / ".gitmodules").exists() for above in directory.parents):
            events.warn(f"the submodule {directory} is empty; run `git submodule update --init`")
        listing = self.listing if inner is None else inner | _tracked(self.listing or {})
        if listing and directory in self.own_dirs:
            listing = _tracked(listing)
        yield from replace(self, listing=listing).files(directory, name)

    def _link(self, link: Path, name: Path) -> Iterator[TreeEntry]:
        # A link that leaves the source is replaced by a copy, so a build cannot write through it.
        real = Path(os.path.realpath(link))
        if relative := self._relative_target(real, name):
            target = str(link.readlink()) if self._works_in_copy(link) else relative
            yield TreeEntry(name, link, link=target)
        elif real.is_dir():
            roots = (*self.roots, (real, name))
            yield from _Walk(self.own_dirs, roots, _git_listing(real)).files(real, name)
        elif real.is_file():
            yield TreeEntry(name, real)

    def _relative_target(self, real: Path, name: Path) -> str | None:
        """Return the relative target that makes the symlink `name` point to the copy of `real`.

        Returns None if `real` is outside the directories being copied.
        """
        for root, root_name in self.roots:
            if real.is_relative_to(root):
                return os.path.relpath(root_name / real.relative_to(root), name.parent)
        return None

    def _works_in_copy(self, link: Path) -> bool:
        """Return whether a symlink, copied verbatim, points to the same file in the copied tree."""
        root, _ = self.roots[-1]
        as_written = Path(os.path.normpath(link.parent.relative_to(root) / link.readlink()))
        if as_written.is_absolute() or ".." in as_written.parts:
            return False
        return os.path.realpath(root / as_written) == os.path.realpath(link)


def _looks_like_output(path: Path) -> bool:
    """Guess whether a path is build output. A directory where `cmake .` ran is still source."""
    if path.name in _LEFT_BY_CMAKE and (path.parent / "CMakeCache.txt").exists():
        return True
    is_marked = any(os.path.lexists(path / marker) for marker in _OUTPUT_MARKERS)
    return is_marked and not (path / "CMakeLists.txt").exists()


def _tracked(listing: _Listing) -> _Listing:
    return {path: state for path, state in listing.items() if state != "untracked"}


def _git_listing(directory: Path) -> _Listing | None:
    """Return the git status of the files in a directory, leaving out ignored files.

    Returns None if the directory is outside a repository, or is itself ignored.
    """
    if not any((above / ".git").exists() for above in (directory, *directory.parents)):
        return None
    kinds = ("--others", "--cached", "--modified", "--exclude-standard")
    result = git("ls-files", "-t", "-z", *kinds, cwd=directory, LC_ALL="C")
    if _OUTSIDE_ANY_REPOSITORY in result.stderr:
        return None
    if not result.ok:  # Copying everything could publish an ignored secret.
        raise MissingError(
            "git-failed",
            f"git failed to list the files in {directory}",
            detail=result.stderr,
            hint="fix the error that git reports, or build from a copy of the source without .git",
        )
    may_be_ignored = not (result.stdout or (directory / ".git").exists())
    if may_be_ignored and git("check-ignore", "--quiet", ".", cwd=directory).ok:
        return None
    # Not `git diff`, which may write to the index. With no commit yet, every file is an edit.
    diff = git("diff-index", "--cached", "--name-only", "--relative", "-z", "HEAD", cwd=directory)
    staged = set(diff.stdout.split("\0"))
    listing = _Listing()
    # Untracked files come first, so a directory counts as tracked if any file in it is.
    for line in result.stdout.split("\0")[:-1]:
        tag, _, name = line.partition(" ")
        is_edited = tag == "C" or name in staged or not diff.ok
        state: FileState = "untracked" if tag == "?" else "edited" if is_edited else "committed"
        path = directory / name
        while path != directory and listing.get(path) != state:
            listing[path] = state
            path = path.parent
    return listing
