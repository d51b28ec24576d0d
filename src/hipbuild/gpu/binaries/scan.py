"""Find and read every binary in an archive or a folder."""

import os
import shutil
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

from hipbuild.base import files
from hipbuild.gpu.binaries import archive
from hipbuild.gpu.binaries.binary import Binary, UnreadFile, read_binary, read_window
from hipbuild.gpu.binaries.window import Window


def scan_archive(path: Path) -> Iterator[Binary | UnreadFile]:
    """Read each member of an archive. They go through a temporary file, to spare memory."""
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
            if found := read_window(Window(copy.fileno(), 0, copy.tell()), name):
                yield found


def _raise(error: OSError) -> None:
    raise error


def files_in(folder: Path, if_unreadable: Callable[[OSError], None] = _raise) -> Iterator[Path]:
    """Yield each file once. Links to files elsewhere count, since uv can install those."""
    inside = folder.resolve()
    elsewhere = set()
    for parent, folders, names in os.walk(folder, onerror=if_unreadable):
        folders[:] = sorted(set(folders) - {"lost+found"})  # Only root may read that.
        for path in filter(os.path.isfile, (Path(parent, name) for name in sorted(names))):
            if path.is_symlink():
                real = path.resolve()
                if real.is_relative_to(inside) or real in elsewhere:
                    continue
                elsewhere.add(real)
            yield path


def scan_folder(folder: Path) -> Iterator[Binary]:
    """Yield each binary below a folder."""
    for path in files_in(folder):
        if binary := read_binary(path, str(path.relative_to(folder))):
            yield binary
