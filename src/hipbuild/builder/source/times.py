"""Choose reproducible modification times for the files in a build's copy of the source.

The times must be the same on every machine, and still tell make what is out of date.
"""

import os
import re
from collections.abc import Collection
from itertools import groupby
from pathlib import Path

from hipbuild.base.files import files_below
from hipbuild.builder.source.walk import TreeEntry

_HOUR = 3600
# A date in 2000, since a zip file cannot store a time before 1980.
SOURCE_TIME = 946_771_200
GENERATED_TIME = SOURCE_TIME - _HOUR

_COMPILED = (b"\x7fELF", b"!<arch>\n", b"!<thin>\n", b"__CLANG_OFFLOAD", b"CCOB", b"BC\xc0\xde")
# Each kind of file is built from those before it, and a program from all of them.
_LINK_ORDER = (".o", ".a", ".so")
# The build files of tools that compare times. Ninja reruns every rule in a new build directory.
_COMPARES_TIMES = re.compile(r"(?i).*makefile.*|.*\.(mk|mak|make|pyx|sh)|setup\.py|configure")
# Any other file may run make, or compare times itself. A false match costs only a cache miss.
_MENTIONS_TIMES = re.compile(
    rb"""[Mm]akefile|\bg?make( -|["'])|IS_NEWER_THAN|(?i:file)\s*\(\s*TIMESTAMP"""
    rb"|mtime|newer[(_]| -(newer|nt|ot) "
)
_LONGEST_SCRIPT = 1 << 18


def may_compare_times(entries: Collection[TreeEntry]) -> bool:
    """Return whether any of these files could make a build compare modification times."""
    if any(_COMPARES_TIMES.fullmatch(entry.name.name) for entry in entries):
        return True
    return any(mentions_times(entry.original) for entry in entries if not entry.link)


def mentions_times(path: Path) -> bool:
    """Return whether a file looks like a script or a patch that compares file times."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return bool(_MENTIONS_TIMES.search(file.read(_LONGEST_SCRIPT)))


def times_for(regular: Collection[TreeEntry], *, keeps_order: bool) -> dict[TreeEntry, int]:
    """Return the modification time to give each regular file in a build's copy of a directory.

    The times are part of the build key, so the real times are replaced by fixed ones. With
    `keeps_order`, the new times preserve the order of the real ones. Untracked files and files in a
    `build` directory may be left over from another configuration, so they are dated before the
    rest, and make generates them again.
    """
    leftovers = {e for e in regular if e.state == "untracked" or "build" in e.name.parent.parts}
    if not keeps_order:
        return {entry: GENERATED_TIME if entry in leftovers else SOURCE_TIME for entry in regular}
    earlier = _in_order(leftovers, GENERATED_TIME)
    start = max(SOURCE_TIME, max(earlier.values(), default=0) + 1)
    return earlier | _in_order(set(regular) - leftovers, start)


def _in_order(entries: Collection[TreeEntry], start: int) -> dict[TreeEntry, int]:
    """Assign modification times one second apart from `start`, keeping the files' time order.

    git writes a checkout in an arbitrary order, so a run of unmodified files shares one time.
    """
    original = {entry: entry.original.stat().st_mtime_ns for entry in entries}
    times: dict[TreeEntry, int] = {}
    time = start - 1
    follows_commit = False
    for _, group in groupby(sorted(original, key=original.__getitem__), key=original.__getitem__):
        simultaneous = list(group)
        is_committed = all(entry.state == "committed" for entry in simultaneous)
        if not (is_committed and follows_commit):
            time += 1
        times |= dict.fromkeys(simultaneous, time)
        follows_commit = is_committed
    return times


def normalize_times(tree: Path) -> None:
    """Reset the modification times in `tree` to fixed dates in 2000, keeping their order.

    A file that is patched afterwards is then newer than all the others.
    """
    original = {
        path: path.stat().st_mtime_ns for path in files_below(tree) if not path.is_symlink()
    }
    ranks = {time: rank for rank, time in enumerate(sorted(set(original.values())))}
    for path, time in original.items():
        os.utime(path, (SOURCE_TIME, SOURCE_TIME + ranks[time]))


def is_compiled(path: Path) -> bool:
    """Return whether a file is an object, a library, a program or a bundle of device code."""
    if path.is_symlink() or not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(16).startswith(_COMPILED)


def age_compiled_files(tree: Path) -> None:
    """Make compiled files older than the source, so that make rebuilds them if it can."""
    # A leftover object may have been compiled for another GPU.
    for path in files_below(tree):
        if is_compiled(path):
            stages = (n for n, suffix in enumerate(_LINK_ORDER) if suffix in path.suffixes)
            time = GENERATED_TIME - _HOUR * (1 + next(stages, len(_LINK_ORDER)))
            os.utime(path, (time, time))
