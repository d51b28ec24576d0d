"""Which files of a user's folder a build gets, and what becomes of its links."""

import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from hipbuild.base import events
from hipbuild.base.errors import MissingError
from hipbuild.builder.source.git_command import git

FileState = Literal["committed", "edited", "untracked"]
"""What git says of a file. Outside git, every file counts as edited."""

_WHEELHOUSE_MARKER = "wheelhouse.json"
# Where git cannot tell, a folder with one of these is taken for a venv, a cache or a build tree.
_OUTPUT_MARKERS = ("pyvenv.cfg", "CACHEDIR.TAG", "CMakeCache.txt")
_LEFT_BY_CMAKE = ("CMakeCache.txt", "CMakeFiles")
_INSTALLED = Path(__file__).resolve().parents[2]
_OUTSIDE_ANY_REPOSITORY = "not a git repository (or any"


@dataclass(frozen=True)
class FolderEntry:
    """A file or a link of the build's copy."""

    name: Path
    original: Path
    link: str | None = None
    """Where it leads, if it is a link in the copy."""
    state: FileState = "edited"


def entries_of(folder: Path, own_dirs: tuple[Path, ...]) -> Iterator[FolderEntry]:
    """Yield all that a build gets of `folder`. `own_dirs` are hipbuild's, and may lie inside."""
    real = folder.resolve()
    # A built-in source may be installed below any repository, whose rules are not meant for it.
    is_built_in = real.is_relative_to(_INSTALLED)
    listing = None if is_built_in else _listing_of(real)
    for entry in _Walk(own_dirs, roots=((real, Path()),), listing=listing).folder(real, Path()):
        yield replace(entry, state="committed") if is_built_in else entry


@dataclass(frozen=True)
class _GitListing:
    """The paths that git does not ignore. Each set also has the folders that lead to its files."""

    tracked: frozenset[Path]
    new: frozenset[Path]
    edited: frozenset[Path]

    def __contains__(self, path: Path) -> bool:
        return path in self.tracked or path in self.new


@dataclass(frozen=True)
class _Walk:
    own_dirs: tuple[Path, ...]
    roots: tuple[tuple[Path, Path], ...]
    """The source and each linked folder on the way: its real path, and its name in the copy."""
    listing: _GitListing | None

    def folder(self, folder: Path, name: Path) -> Iterator[FolderEntry]:
        for path in sorted(folder.iterdir()):
            if not self._is_source(path):
                continue
            if path.is_symlink():
                yield from self._link(path, name / path.name)
            elif path.is_dir():
                yield from self._subfolder(path, name / path.name)
            elif path.is_file():
                yield FolderEntry(name / path.name, path, state=self._state(path))

    def _state(self, path: Path) -> FileState:
        if not self.listing or path in self.listing.edited:
            return "edited"
        return "committed" if path in self.listing.tracked else "untracked"

    def _is_source(self, path: Path) -> bool:
        if path.name == ".git":
            return False
        if self.listing and path in self.listing.tracked:
            # A wheelhouse that is committed would change the source with each build.
            return not (path in self.own_dirs and path / _WHEELHOUSE_MARKER in self.listing.tracked)
        if self.listing and path not in self.listing:
            return False
        if path.name == "__pycache__" or self._is_own(path):
            return False
        return self.listing is not None or not _looks_like_output(path)

    def _is_own(self, path: Path) -> bool:
        """Say whether hipbuild wrote this: a wheelhouse, its cache, or its own messages."""
        if os.path.isdir(path):  # noqa: PTH112
            return path.resolve() in self.own_dirs or os.path.lexists(path / _WHEELHOUSE_MARKER)
        return _is_own_output(path)

    def _subfolder(self, folder: Path, name: Path) -> Iterator[FolderEntry]:
        listing = self.listing
        if any(folder == root for root, _ in self.roots):  # A link has led above the source.
            yield FolderEntry(name, folder, link=self._way_to(folder, name))
            return
        inner = _listing_of(folder) if (folder / ".git").exists() else None
        if inner:
            tracked_outside = listing.tracked if listing else frozenset()
            listing = replace(inner, tracked=inner.tracked | tracked_outside)
        elif listing and folder in listing.tracked and not any(folder.iterdir()):
            _warn_if_submodule(folder)
        if listing and folder in self.own_dirs:
            listing = replace(listing, new=frozenset())
        yield from replace(self, listing=listing).folder(folder, name)

    def _link(self, link: Path, name: Path) -> Iterator[FolderEntry]:
        # A link out of the copy is followed, so that a build cannot write through it.
        real = Path(os.path.realpath(link))
        if way := self._way_to(real, name):
            yield FolderEntry(name, link, link=str(link.readlink()) if self._holds(link) else way)
        elif real.is_dir():
            roots = (*self.roots, (real, name))
            yield from _Walk(self.own_dirs, roots, _listing_of(real)).folder(real, name)
        elif real.is_file():
            yield FolderEntry(name, real)

    def _way_to(self, real: Path, name: Path) -> str | None:
        """Return how the link `name` reaches `real` within the copy, if that lies in it."""
        for root, root_name in self.roots:
            if real.is_relative_to(root):
                return os.path.relpath(root_name / real.relative_to(root), name.parent)
        return None

    def _holds(self, link: Path) -> bool:
        """Say whether the link's own text leads to the same file in the copy."""
        root, _ = self.roots[-1]
        as_written = Path(os.path.normpath(link.parent.relative_to(root) / link.readlink()))
        if as_written.is_absolute() or ".." in as_written.parts:
            return False
        return os.path.realpath(root / as_written) == os.path.realpath(link)


def _looks_like_output(path: Path) -> bool:
    """Guess. A folder in which someone ran `cmake .` is source all the same."""
    if path.name in _LEFT_BY_CMAKE and (path.parent / "CMakeCache.txt").exists():
        return True
    is_marked = any(os.path.lexists(path / marker) for marker in _OUTPUT_MARKERS)
    return is_marked and not (path / "CMakeLists.txt").exists()


def _warn_if_submodule(folder: Path) -> None:
    if any((above / ".gitmodules").exists() for above in folder.parents):
        events.warn(f"the submodule {folder} is empty; run `git submodule update --init`")


def _is_own_output(file: Path) -> bool:
    # As with nohup.out, slurm-N.out or `2> log`.
    for descriptor in (1, 2):
        with suppress(OSError):
            if os.path.samestat(file.stat(), os.fstat(descriptor)):
                return True
    return False


def _listing_of(folder: Path) -> _GitListing | None:
    """Ask git about `folder`. Return None if it is in no repository, or is ignored as a whole."""
    tracked = _list_files(folder, "--cached")
    if tracked is None:
        return None
    new = _list_files(folder, "--others", "--exclude-standard") or []
    may_be_ignored = not (tracked or new or (folder / ".git").exists())
    if may_be_ignored and git("check-ignore", "--quiet", ".", cwd=folder).ok:
        return None
    # Not `git diff`, which may write to the index. With no commit yet, every file is an edit.
    staged = git("diff-index", "--cached", "--name-only", "--relative", "-z", "HEAD", cwd=folder)
    edited = staged.stdout.split("\0")[:-1] if staged.ok else tracked
    edited = [*edited, *(_list_files(folder, "--modified") or [])]
    return _GitListing(*(_with_parents(folder, names) for names in (tracked, new, edited)))


def _list_files(folder: Path, *flags: str) -> list[str] | None:
    # A repository that cannot be asked is an error: to take everything could publish a secret.
    try:
        result = git("ls-files", "-z", *flags, cwd=folder, LC_ALL="C")
    except MissingError:
        if any((above / ".git").exists() for above in (folder, *folder.parents)):
            raise
        return None
    if _OUTSIDE_ANY_REPOSITORY in result.stderr:
        return None
    if not result.ok:
        raise MissingError(
            "git-failed",
            f"git cannot tell which files of {folder} it ignores",
            detail=result.stderr,
            hint="do as git says, or build from a copy that has no .git and only the source",
        )
    return result.stdout.split("\0")[:-1]


def _with_parents(folder: Path, names: list[str]) -> frozenset[Path]:
    paths = {folder}
    for name in names:
        path = folder / name
        while path not in paths:
            paths.add(path)
            path = path.parent
    return frozenset(paths - {folder})
