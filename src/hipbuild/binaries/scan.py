"""Find and read every binary in an archive or a folder."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

from hipbuild.base import events, files
from hipbuild.binaries import archive
from hipbuild.binaries.binary import HEAD_SIZE, Binary, is_binary, read_binary, read_window
from hipbuild.binaries.window import Window


def scan_archive(path: Path) -> Iterator[Binary]:
    """Members go through a temporary file one at a time, so that memory does not grow."""
    with archive.members(path) as members:
        for member in members:
            if not (member.entry.isreg() and (content := member.open())):
                continue
            with content:
                if not is_binary(head := content.read(HEAD_SIZE)):
                    continue
                with tempfile.TemporaryFile() as copy:
                    copy.write(head)
                    shutil.copyfileobj(content, copy, files.CHUNK)
                    copy.flush()
                    yield read_window(
                        Window(copy.fileno(), 0, copy.tell()), member.entry.name.removeprefix("./")
                    )


def files_in(folder: Path) -> Iterator[Path]:
    """Each file once. Links to files elsewhere count, since uv can install a package as such."""
    inside = folder.resolve()
    elsewhere = set()
    for parent, folders, names in os.walk(folder, onerror=_skip):
        folders.sort()
        for path in filter(os.path.isfile, (Path(parent, name) for name in sorted(names))):
            if path.is_symlink():
                if (real := path.resolve()).is_relative_to(inside) or real in elsewhere:
                    continue
                elsewhere.add(real)
            yield path


def _skip(error: OSError) -> None:
    events.warn(f"left out {error.filename}: {error.strerror}")


def scan_folder(folder: Path) -> Iterator[Binary]:
    for path in files_in(folder):
        if binary := read_binary(path, str(path.relative_to(folder))):
            yield binary
