"""The one extractor, for sources, wheels and archives of programs."""

import os
import shutil
import stat
from pathlib import Path

from hipbuild.base import files
from hipbuild.gpu.binaries.archive import Member, members, tarfile
from hipbuild.gpu.binaries.limits import Tally
from hipbuild.gpu.binaries.window import MalformedError


def unpack_archive(path: Path, folder: Path, *, keep_times: bool = False) -> None:
    """Unpack a zip or tar file into a new folder, or raise MalformedError.

    Nothing is written outside `folder`, and no link leads out of it. Of a file's mode only
    the executable bit counts; the umask decides the rest.
    """
    folder.mkdir(parents=True, exist_ok=True)
    folder = folder.resolve()
    links: dict[Path, str] = {}
    copies = Tally(path.stat().st_size)
    with members(path) as found:
        for member in found:
            entry = member.entry
            target = _place_of(entry, folder)
            try:
                target.parent.mkdir(parents=True, exist_ok=True)
                if entry.isdir():
                    target.mkdir(exist_ok=True)
                elif entry.issym():
                    links[target] = entry.linkname
                elif entry.islnk():
                    _repeat(folder / entry.linkname, target, links, copies)
                else:
                    _write(member, target, keep_times=keep_times)
            except (FileExistsError, IsADirectoryError, NotADirectoryError) as error:
                raise MalformedError(f"its member {entry.name} clashes with another") from error
        # Last, so that nothing is written through a link.
        for target, link in links.items():
            if os.path.lexists(target):
                raise MalformedError(f"its link {target.relative_to(folder)} clashes with another")
            target.symlink_to(link)
    refuse_links_out_of(folder)


def _place_of(entry: tarfile.TarInfo, folder: Path) -> Path:
    # data_filter would let these two pass, under another name than the archive lists.
    if entry.name.startswith("/") or ".." in Path(os.path.normpath(entry.name)).parts:
        raise MalformedError(f"its member {entry.name} would lie outside its folder")
    try:
        tarfile.data_filter(entry, str(folder))
    except tarfile.SpecialFileError as error:
        raise MalformedError(f"its member {entry.name} is a device or a pipe") from error
    except tarfile.FilterError as error:
        raise MalformedError(f"its link {entry.name} leads outside its folder") from error
    return folder / os.path.normpath(entry.name)


def _write(member: Member, target: Path, *, keep_times: bool) -> None:
    content = member.open()
    assert content
    executable = bool(member.entry.mode & stat.S_IXUSR)
    with content, files.create(target, executable=executable) as copy:
        shutil.copyfileobj(content, copy, files.CHUNK)
    if keep_times:
        os.utime(target, (member.entry.mtime, member.entry.mtime))


def _repeat(earlier: Path, target: Path, links: dict[Path, str], copies: Tally) -> None:
    """Make a hard link as a copy, since some file systems have none."""
    earlier = Path(os.path.normpath(earlier))
    if earlier in links:
        links[target] = links[earlier]
    elif not earlier.is_file():
        raise MalformedError(f"its hard link {target.name} leads to no earlier file")
    elif earlier != target:
        copies.add(target.name, earlier.stat().st_size)
        shutil.copyfile(earlier, target)
        shutil.copystat(earlier, target)


def refuse_links_out_of(folder: Path) -> None:
    """Check all links of a finished tree: where one leads can change with each later one."""
    for path in filter(Path.is_symlink, files.files_below(folder, lambda _: False)):
        if not files.lies_in(path, folder):
            raise MalformedError(f"its link {path.relative_to(folder)} leads outside its folder")


def top_folder(unpacked: Path) -> Path:
    """Return an archive's one top folder, if it has one. macOS puts its own files beside that."""
    content = [path for path in unpacked.iterdir() if not path.name.startswith(("__MACOSX", "._"))]
    is_one_folder = len(content) == 1 and content[0].is_dir() and not content[0].is_symlink()
    return content[0] if is_one_folder else unpacked
