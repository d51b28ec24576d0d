"""The times of a tree's files, from which make and its like tell what is up to date."""

import os
import re
from collections.abc import Collection
from itertools import groupby
from pathlib import Path

from hipbuild.base.files import files_below
from hipbuild.builder.source.folder_walk import FolderEntry

_HOUR = 3600
# In 2000, since a zip file can state no time before 1980.
SOURCE_TIME = 946_771_200
GENERATED_TIME = SOURCE_TIME - _HOUR

_COMPILED = (b"\x7fELF", b"!<arch>\n", b"!<thin>\n", b"__CLANG_OFFLOAD", b"CCOB", b"BC\xc0\xde")
# Each is made from those before it, and a program from all of them.
_LINK_ORDER = (".o", ".a", ".so")
# The build files of tools that compare times. Ninja reruns every rule in a new build directory.
_COMPARES_TIMES = re.compile(r"(?i).*makefile.*|.*\.(mk|mak|make|pyx|sh)|setup\.py|configure")


def times_for(entries: Collection[FolderEntry]) -> dict[FolderEntry, int]:
    """Return the time to give each file in a build's copy of a directory.

    The times are part of the build key, so they keep no more of the originals than a build can
    use: their order, and that only if the directory has a tool that compares them. Untracked
    files and those in `build` may be left over from another configuration, so they come first.
    """
    regular = [entry for entry in entries if not entry.link]
    leftovers = {e for e in regular if e.state == "untracked" or "build" in e.name.parent.parts}
    if not any(_COMPARES_TIMES.fullmatch(entry.name.name) for entry in entries):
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
        set_time(path, SOURCE_TIME + ranks[time])


def set_time(path: Path, time: int) -> None:
    """Set the times at which a file was last read and changed."""
    os.utime(path, (time, time))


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
            set_time(path, GENERATED_TIME - _HOUR * (1 + next(stages, len(_LINK_ORDER))))
