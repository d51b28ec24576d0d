"""Find and read every binary in an archive or a folder."""

import os
import posixpath
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

from hipbuild import events, files
from hipbuild.binaries import archive
from hipbuild.binaries.binary import HEAD_SIZE, Binary, is_binary, read_binary, read_window
from hipbuild.binaries.window import MalformedError, Window


def scan_archive(path: Path) -> Iterator[Binary]:
    """Members go through a temporary file one at a time, so that memory does not grow."""
    with archive.members(path) as members:
        for member in members:
            if not (content := member.open()):
                continue
            with content:
                if not is_binary(head := content.read(HEAD_SIZE)):
                    continue
                with tempfile.TemporaryFile() as copy:
                    copy.write(head)
                    shutil.copyfileobj(content, copy, files.CHUNK)
                    copy.flush()
                    yield read_window(Window(copy.fileno(), 0, copy.tell()), member.name)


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


def unpack_archive(path: Path, folder: Path) -> None:
    """Nothing is written outside `folder`, and no link leads out of it."""
    folder.mkdir(parents=True, exist_ok=True)
    inside = folder.resolve()
    links = []
    with archive.members(path) as members:
        for member in members:
            target = inside / posixpath.normpath(member.name)
            if ".." in target.parts or inside not in target.parents:
                raise MalformedError(f"its member {member.name} would lie outside its folder")
            try:
                target.parent.mkdir(parents=True, exist_ok=True)
                if member.link:
                    links.append((target, member.link))
                elif content := member.open():
                    with content, files.create(target, executable=member.is_executable) as copy:
                        shutil.copyfileobj(content, copy, files.CHUNK)
            except (FileExistsError, IsADirectoryError, NotADirectoryError) as error:
                raise MalformedError(f"its member {member.name} clashes with another") from error
    # Last, and after all folders are made, so that nothing is written through a link.
    for target, link in links:
        if os.path.lexists(target):
            raise MalformedError(f"its link {target.relative_to(inside)} clashes with another")
        target.symlink_to(link)
    refuse_links_out_of(inside)


def refuse_links_out_of(folder: Path) -> None:
    """For a whole tree: where a link leads can change with each later one."""
    for path in filter(Path.is_symlink, files.files_below(folder, lambda _: False)):
        if not files.lies_in(path, folder):
            raise MalformedError(f"its link {path.relative_to(folder)} leads outside its folder")


def top_folder(unpacked: Path) -> Path:
    """An archive's one top folder, if it has one. macOS puts its own files beside that."""
    content = [path for path in unpacked.iterdir() if not path.name.startswith(("__MACOSX", "._"))]
    is_one_folder = len(content) == 1 and content[0].is_dir() and not content[0].is_symlink()
    return content[0] if is_one_folder else unpacked
