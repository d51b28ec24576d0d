"""The times of a tree's files, from which make and its like tell what is up to date."""

import os
from pathlib import Path

from hipbuild.base.files import files_below

_HOUR = 3600
# In 2000, since a zip file can state no time before 1980.
SOURCE_TIME = 946_771_200
GENERATED_TIME = SOURCE_TIME - _HOUR

_COMPILED = (b"\x7fELF", b"!<arch>\n", b"!<thin>\n", b"__CLANG_OFFLOAD", b"CCOB", b"BC\xc0\xde")
# Each is made from those before it, and a program from all of them.
_LINK_ORDER = (".o", ".a", ".so")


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
        elif not path.is_symlink() and path.stat().st_mtime < GENERATED_TIME:
            set_time(path, GENERATED_TIME)
