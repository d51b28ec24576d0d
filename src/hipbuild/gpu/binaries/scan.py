"""Find and read every binary in an archive or a directory."""

import os
import shutil
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

from hipbuild.base import files
from hipbuild.gpu.binaries import archive
from hipbuild.gpu.binaries.binary import Binary, UnreadFile, read_binary, read_byte_range
from hipbuild.gpu.binaries.byte_range import ByteRange


def scan_archive(path: Path) -> Iterator[Binary | UnreadFile]:
    """Yield each binary in a zip or tar file, reading it through a temporary file.

    Also yield an `UnreadFile` for each member in an unsupported format that may contain GPU code.
    """
    with archive.members(path) as members, tempfile.TemporaryFile() as copy:
        for member in members:
            content = member.open() if member.entry.isreg() else None
            if not content:
                continue
            with content:
                copy.seek(0)
                shutil.copyfileobj(content, copy, files.CHUNK)
                copy.flush()
            name = member.entry.name.removeprefix("./")
            if found := read_byte_range(ByteRange(copy.fileno(), 0, copy.tell()), name):
                yield found


def _raise(error: OSError) -> None:
    raise error


def files_in(directory: Path, if_unreadable: Callable[[OSError], None] = _raise) -> Iterator[Path]:
    """Yield each file under `directory` once, skipping symlinks to other files in it.

    Symlinks to files outside it are included, since uv can install packages as symlinks.
    `if_unreadable` is called with the error for a directory that cannot be listed.
    """
    root = directory.resolve()
    seen_outside = set()
    for parent, subdirs, names in os.walk(directory, onerror=if_unreadable):
        subdirs[:] = sorted(set(subdirs) - {"lost+found"})  # Only root can read it.
        for path in filter(os.path.isfile, (Path(parent, name) for name in sorted(names))):
            if path.is_symlink():
                real = path.resolve()
                if real.is_relative_to(root) or real in seen_outside:
                    continue
                seen_outside.add(real)
            yield path


def scan_directory(directory: Path) -> Iterator[Binary]:
    """Yield each binary in a directory tree."""
    for path in files_in(directory):
        if binary := read_binary(path, str(path.relative_to(directory))):
            yield binary
