"""A user's directory as a source, which is only ever read, and the times of a build's files."""

import os
import re
import shutil
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import groupby
from pathlib import Path
from typing import Literal

from hipbuild.base import events
from hipbuild.base.errors import InputError, MissingError
from hipbuild.base.files import files_below, sha256_of
from hipbuild.base.records import digest_of
from hipbuild.builder.source.git import clone_without_files, git, git_or_fail, unconfigured_git
from hipbuild.builder.source.provider import Provider

FileState = Literal["committed", "edited", "untracked"]
"""What git says of a file. Outside git, every file counts as edited."""

_Listing = dict[Path, FileState]
"""The files that git does not ignore, and the directories that lead to them."""

_WHEELHOUSE_MARKER = "wheelhouse.json"
# Where git cannot tell, a folder with one of these is taken for a venv, a cache or a build tree.
_OUTPUT_MARKERS = ("pyvenv.cfg", "CACHEDIR.TAG", "CMakeCache.txt")
_LEFT_BY_CMAKE = ("CMakeCache.txt", "CMakeFiles")
_INSTALLED = Path(__file__).resolve().parents[2]
_OUTSIDE_ANY_REPOSITORY = "not a git repository (or any"

_HOUR = 3600
# In 2000, since a zip file can state no time before 1980.
SOURCE_TIME = 946_771_200
GENERATED_TIME = SOURCE_TIME - _HOUR

_COMPILED = (b"\x7fELF", b"!<arch>\n", b"!<thin>\n", b"__CLANG_OFFLOAD", b"CCOB", b"BC\xc0\xde")
# Each is made from those before it, and a program from all of them.
_LINK_ORDER = (".o", ".a", ".so")
# The build files of tools that compare times. Ninja reruns every rule in a new build directory.
_COMPARES_TIMES = re.compile(r"(?i).*makefile.*|.*\.(mk|mak|make|pyx|sh)|setup\.py|configure")
# Any other file may run make, or compare times itself. A false match costs only a cache miss.
_MENTIONS_TIMES = re.compile(
    rb"""[Mm]akefile|\bg?make( -|["'])|IS_NEWER_THAN|(?i:file)\s*\(\s*TIMESTAMP"""
    rb"|mtime|newer[(_]| -(newer|nt|ot) "
)
_LONGEST_SCRIPT = 1 << 18


@dataclass(frozen=True)
class FolderEntry:
    """A file or a link of the build's copy."""

    name: Path
    original: Path
    link: str | None = None
    """Where it leads, if it is a link in the copy."""
    state: FileState = "edited"


@dataclass(frozen=True)
class FolderSource(Provider):
    """A folder as it is now, with its uncommitted edits."""

    path: Path
    own_dirs: tuple[Path, ...]
    """hipbuild's own folders, which may lie inside the source."""
    recipe_compares_times: bool = False
    is_on_disk = True

    def __str__(self) -> str:
        return str(self.path)

    def identity(self) -> str:
        """Return a hash of all that a build gets: the files, and the times that they are given."""
        times = sorted(
            (ascii(str(entry.name)), time)
            for entry, time in self._times.items()
            if time != SOURCE_TIME
        )
        content = self.content_identity()
        return f"tree:{digest_of([content, times])}" if times else content

    def content_identity(self) -> str:
        """Return a hash of the files alone, which is the same for every copy of the directory."""
        named = sorted((ascii(str(entry.name)), value) for entry, value in self._contents.items())
        return f"tree:{digest_of([named, self._history] if self._history else named)}"

    def copy_to(self, folder: Path) -> None:
        """Make `folder`, with just the files that `identity` stands for."""
        folder.mkdir(parents=True)
        if self._history:
            clone_without_files(self.path, folder)
            git_or_fail("remote", "remove", "origin", cwd=folder)
            git_or_fail("update-ref", "--no-deref", "HEAD", self._history[0], cwd=folder)
            git_or_fail("read-tree", "HEAD", cwd=folder)
        for entry, content in self._contents.items():
            copy = folder / entry.name
            copy.parent.mkdir(parents=True, exist_ok=True)
            if entry.link:
                copy.symlink_to(entry.link)
            else:
                shutil.copy(entry.original, copy)
                copy.chmod(copy.stat().st_mode | 0o200)
                os.utime(copy, (SOURCE_TIME, self._times[entry]))
            if _fingerprint(entry, copy) != content:
                raise InputError(
                    "source-changed",
                    f"{entry.original} changed after the build began",
                    hint="run the build again, with any log outside the source or ignored by git",
                )
        if self._history and not self._history[-1]:
            # Keep git from seeing edits in a clean checkout's copy, whose links and filters differ.
            names = git_or_fail("ls-files", "--modified", "-z", cwd=folder)
            marking = ("update-index", "--assume-unchanged", "-z", "--stdin")
            unconfigured_git(*marking, cwd=folder, stdin=os.fsencode(names))

    @cached_property
    def _history(self) -> list[str]:
        """What git says of a checkout: its commit, its names, and last whether it has edits."""
        if not (self.path / ".git").exists():
            return []
        questions = ("rev-parse --verify -q HEAD", "describe", "describe --tags", "status -suno")
        results = (git(*each.split(), cwd=self.path, GIT_OPTIONAL_LOCKS="0") for each in questions)
        *names, edits = (result.stdout.strip() for result in results)
        return [*names, "dirty" if edits else ""] if names[0] else []

    @cached_property
    def _times(self) -> dict[FolderEntry, int]:
        regular = [entry for entry in self._contents if not entry.link]
        keeps_order = (
            self.recipe_compares_times
            or any(_COMPARES_TIMES.fullmatch(entry.name.name) for entry in self._contents)
            or any(mentions_times(entry.original) for entry in regular)
        )
        return _times_for(regular, keeps_order=keeps_order)

    @cached_property
    def _contents(self) -> dict[FolderEntry, str]:
        real = self.path.resolve()
        # A built-in source may be installed below any repository, whose rules are not meant for it.
        is_built_in = real.is_relative_to(_INSTALLED)
        listing = None if is_built_in else _listing_of(real)
        entries = _Walk(self.own_dirs, ((real, Path()),), listing).folder(real, Path())
        if is_built_in:
            entries = (replace(entry, state="committed") for entry in entries)
        return {entry: _fingerprint(entry, entry.original) for entry in entries}


def _fingerprint(entry: FolderEntry, file: Path) -> str:
    if entry.link:
        return f"link {entry.link!a}"
    return f"{'program' if file.stat().st_mode & 0o100 else 'file'} {sha256_of(file)}"


@dataclass(frozen=True)
class _Walk:
    own_dirs: tuple[Path, ...]
    roots: tuple[tuple[Path, Path], ...]
    """The source and each linked folder on the way: its real path, and its name in the copy."""
    listing: _Listing | None

    def folder(self, folder: Path, name: Path) -> Iterator[FolderEntry]:
        for path in sorted(folder.iterdir()):
            if not self._is_source(path):
                continue
            if path.is_symlink():
                yield from self._link(path, name / path.name)
            elif path.is_dir():
                yield from self._subfolder(path, name / path.name)
            elif path.is_file():
                state = self.listing[path] if self.listing else "edited"
                yield FolderEntry(name / path.name, path, state=state)

    def _is_source(self, path: Path) -> bool:
        if path.name == ".git":
            return False
        if self._is_tracked(path):
            # A wheelhouse that is committed would change the source with each build.
            return not (path in self.own_dirs and self._is_tracked(path / _WHEELHOUSE_MARKER))
        if self.listing is not None and path not in self.listing:
            return False
        if path.name == "__pycache__" or self._is_own(path):
            return False
        return self.listing is not None or not _looks_like_output(path)

    def _is_tracked(self, path: Path) -> bool:
        return (self.listing or {}).get(path, "untracked") != "untracked"

    def _is_own(self, path: Path) -> bool:
        """Say whether hipbuild wrote this: a wheelhouse, its cache, or its own messages."""
        if os.path.isdir(path):  # noqa: PTH112
            return path.resolve() in self.own_dirs or os.path.lexists(path / _WHEELHOUSE_MARKER)
        for descriptor in (1, 2):  # As with nohup.out, slurm-N.out or `2> log`.
            with suppress(OSError):
                if os.path.samestat(path.stat(), os.fstat(descriptor)):
                    return True
        return False

    def _subfolder(self, folder: Path, name: Path) -> Iterator[FolderEntry]:
        if any(folder == root for root, _ in self.roots):  # A link has led above the source.
            yield FolderEntry(name, folder, link=self._way_to(folder, name))
            return
        inner = _listing_of(folder) if (folder / ".git").exists() else None
        is_empty = self._is_tracked(folder) and not any(folder.iterdir())
        if is_empty and any((above / ".gitmodules").exists() for above in folder.parents):
            events.warn(f"the submodule {folder} is empty; run `git submodule update --init`")
        listing = self.listing if inner is None else inner | _tracked(self.listing or {})
        if listing and folder in self.own_dirs:
            listing = _tracked(listing)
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


def _tracked(listing: _Listing) -> _Listing:
    return {path: state for path, state in listing.items() if state != "untracked"}


def _listing_of(folder: Path) -> _Listing | None:
    """Ask git about `folder`. Return None if it is in no repository, or is ignored as a whole."""
    if not any((above / ".git").exists() for above in (folder, *folder.parents)):
        return None
    kinds = ("--others", "--cached", "--modified", "--exclude-standard")
    result = git("ls-files", "-t", "-z", *kinds, cwd=folder, LC_ALL="C")
    if _OUTSIDE_ANY_REPOSITORY in result.stderr:
        return None
    if not result.ok:  # To copy everything could publish a secret.
        raise MissingError(
            "git-failed",
            f"git cannot tell which files of {folder} it ignores",
            detail=result.stderr,
            hint="do as git says, or build from a copy that has no .git and only the source",
        )
    may_be_ignored = not (result.stdout or (folder / ".git").exists())
    if may_be_ignored and git("check-ignore", "--quiet", ".", cwd=folder).ok:
        return None
    # Not `git diff`, which may write to the index. With no commit yet, every file is an edit.
    diff = git("diff-index", "--cached", "--name-only", "--relative", "-z", "HEAD", cwd=folder)
    staged, listing = set(diff.stdout.split("\0")), _Listing()
    # Untracked files come first, so a directory counts as tracked if any file in it is.
    for line in result.stdout.split("\0")[:-1]:
        tag, _, name = line.partition(" ")
        is_edited = tag == "C" or name in staged or not diff.ok
        state: FileState = "untracked" if tag == "?" else "edited" if is_edited else "committed"
        path = folder / name
        while path != folder and listing.get(path) != state:
            listing[path], path = state, path.parent
    return listing


def mentions_times(path: Path) -> bool:
    """Return whether a file looks like a script, or a patch, that compares the times of files."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return bool(_MENTIONS_TIMES.search(file.read(_LONGEST_SCRIPT)))


def _times_for(regular: Collection[FolderEntry], *, keeps_order: bool) -> dict[FolderEntry, int]:
    """Return the time to give each file in a build's copy of a directory.

    The times are part of the build key, so they keep no more of the originals than a build can
    use: their order, and that only if something may compare them. Untracked files and those in
    `build` may be left over from another configuration, so they come first.
    """
    leftovers = {e for e in regular if e.state == "untracked" or "build" in e.name.parent.parts}
    if not keeps_order:
        return {entry: GENERATED_TIME if entry in leftovers else SOURCE_TIME for entry in regular}
    earlier = _in_order(leftovers, GENERATED_TIME)
    start = max(SOURCE_TIME, max(earlier.values(), default=0) + 1)
    return earlier | _in_order(set(regular) - leftovers, start)


def _in_order(entries: Collection[FolderEntry], start: int) -> dict[FolderEntry, int]:
    """Give the files consecutive seconds from `start`, in the order of their own times.

    A checkout writes committed files in an arbitrary order, so neighbouring ones share a second.
    """
    own = {entry: entry.original.stat().st_mtime_ns for entry in entries}
    times: dict[FolderEntry, int] = {}
    time, follows_commit = start - 1, False
    for _, group in groupby(sorted(own, key=own.__getitem__), key=own.__getitem__):
        simultaneous = list(group)
        is_committed = all(entry.state == "committed" for entry in simultaneous)
        if not (is_committed and follows_commit):
            time += 1
        times |= dict.fromkeys(simultaneous, time)
        follows_commit = is_committed
    return times


def normalize_times(tree: Path) -> None:
    """Keep only the order of an unpacked archive's times, so that a patched file is newest."""
    own = {path: path.stat().st_mtime_ns for path in files_below(tree) if not path.is_symlink()}
    ranks = {time: rank for rank, time in enumerate(sorted(set(own.values())))}
    for path, time in own.items():
        os.utime(path, (SOURCE_TIME, SOURCE_TIME + ranks[time]))


def is_compiled(path: Path) -> bool:
    """Say whether a file is an object, a library, a program or a bundle of device code."""
    if path.is_symlink() or not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(16).startswith(_COMPILED)


def age_compiled_files(tree: Path) -> None:
    """Make compiled files older than the source, so that make rebuilds those it has rules for."""
    # A leftover may be for another GPU.
    for path in files_below(tree):
        if is_compiled(path):
            stages = (n for n, suffix in enumerate(_LINK_ORDER) if suffix in path.suffixes)
            time = GENERATED_TIME - _HOUR * (1 + next(stages, len(_LINK_ORDER)))
            os.utime(path, (time, time))
