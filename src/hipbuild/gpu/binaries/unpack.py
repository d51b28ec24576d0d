"""Safely extract zip and tar files: source archives, wheels and packaged programs."""

import os
import shutil
import stat
from pathlib import Path

from hipbuild.base import files
from hipbuild.gpu.binaries.archive import Member, members, tarfile
from hipbuild.gpu.binaries.byte_range import MalformedError
from hipbuild.gpu.binaries.limits import ArchiveTotals


def unpack_archive(path: Path, directory: Path, *, keep_times: bool = False) -> None:
    """Extract a zip or tar file into a new directory, or raise `MalformedError`.

    Nothing is written outside `directory`, and no link may point outside it. Only the executable
    bit of a file's mode is kept; the umask determines the rest.
    """
    directory.mkdir(parents=True, exist_ok=True)
    directory = directory.resolve()
    links: dict[Path, str] = {}
    copies = ArchiveTotals(path.stat().st_size)
    with members(path) as found:
        for member in found:
            entry = member.entry
            target = _destination_of(entry, directory)
            try:
                target.parent.mkdir(parents=True, exist_ok=True)
                if entry.isdir():
                    target.mkdir(exist_ok=True)
                elif entry.issym():
                    links[target] = entry.linkname
                elif entry.islnk():
                    _copy_hard_link(directory / entry.linkname, target, links, copies)
                else:
                    _write(member, target, keep_times=keep_times)
            except (FileExistsError, IsADirectoryError, NotADirectoryError) as error:
                raise MalformedError(f"its member {entry.name} conflicts with another") from error
        # Create symlinks last, so that nothing is written through one.
        for target, link in links.items():
            if os.path.lexists(target):
                raise MalformedError(
                    f"its link {target.relative_to(directory)} conflicts with another"
                )
            target.symlink_to(link)
    reject_escaping_links(directory)


def _destination_of(entry: tarfile.TarInfo, directory: Path) -> Path:
    # Reject these here, because data_filter would accept them under a different name.
    if entry.name.startswith("/") or ".." in Path(os.path.normpath(entry.name)).parts:
        raise MalformedError(f"its member {entry.name} is outside the destination directory")
    try:
        tarfile.data_filter(entry, str(directory))
    except tarfile.SpecialFileError as error:
        raise MalformedError(f"its member {entry.name} is a device or a pipe") from error
    except tarfile.FilterError as error:
        raise MalformedError(f"its link {entry.name} points outside the archive") from error
    return directory / os.path.normpath(entry.name)


def _write(member: Member, target: Path, *, keep_times: bool) -> None:
    content = member.open()
    assert content
    executable = bool(member.entry.mode & stat.S_IXUSR)
    with content, files.create(target, executable=executable) as copy:
        shutil.copyfileobj(content, copy, files.CHUNK)
    if keep_times:
        os.utime(target, (member.entry.mtime, member.entry.mtime))


def _copy_hard_link(
    earlier: Path, target: Path, links: dict[Path, str], copies: ArchiveTotals
) -> None:
    """Extract a hard link as a copy, because some file systems do not support hard links."""
    earlier = Path(os.path.normpath(earlier))
    if earlier in links:
        links[target] = links[earlier]
    elif not earlier.is_file():
        raise MalformedError(f"its hard link {target.name} does not point to an earlier file")
    elif earlier != target:
        copies.add(target.name, earlier.stat().st_size)
        shutil.copyfile(earlier, target)
        shutil.copystat(earlier, target)


def reject_escaping_links(directory: Path) -> None:
    """Raise `MalformedError` if a symlink points outside `directory`.

    Call this after extraction, because a later link can change where an earlier one points.
    """
    for path in filter(Path.is_symlink, files.files_below(directory, lambda _: False)):
        if not files.is_inside(path, directory):
            raise MalformedError(
                f"its link {path.relative_to(directory)} points outside the archive"
            )


def top_directory(unpacked: Path) -> Path:
    """Return an archive's single top-level directory, or else `unpacked`. Ignore macOS metadata."""
    content = [path for path in unpacked.iterdir() if not path.name.startswith(("__MACOSX", "._"))]
    is_one_directory = len(content) == 1 and content[0].is_dir() and not content[0].is_symlink()
    return content[0] if is_one_directory else unpacked
