"""Iterate over the members of a zip or tar file, enforcing the size limits in limits.py."""

import errno
import lzma
import sys
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import IO, TYPE_CHECKING

import zstandard

from hipbuild.gpu.binaries import limits
from hipbuild.gpu.binaries.byte_range import MalformedError

if TYPE_CHECKING or sys.version_info >= (3, 12):
    import tarfile
else:  # Distributions still ship Pythons without the extraction filter.
    from backports import tarfile

__all__ = ["Member", "is_archive", "members", "tarfile"]

_ZIP_MAGICS = (b"PK\x03\x04", b"PK\x05\x06")
# pzstd begins with a skippable frame.
_ZSTD_MAGICS = (b"\x28\xb5\x2f\xfd", b"\x50\x2a\x4d\x18")
_COMPRESSED_TAR_MAGICS = (b"\x1f\x8b", b"BZh", b"\xfd7zXZ", *_ZSTD_MAGICS)
_MAX_TAR_HEADER = 1 << 20
_MAX_PADDING = 1 << 20
_CORRUPTION_ERRORS = (
    *(EOFError, ValueError, OverflowError, RuntimeError, lzma.LZMAError, zlib.error),
    *(tarfile.TarError, zipfile.BadZipFile, zstandard.ZstdError),
)
# These also mean corrupt input: decompressors set no errno, and a bad offset gives EINVAL.
_CORRUPTION_ERRNOS = (None, errno.EINVAL, errno.ENAMETOOLONG)


@dataclass(frozen=True)
class Member:
    """One member of an archive. Zip members are also described by a `TarInfo`."""

    entry: tarfile.TarInfo
    open: Callable[[], IO[bytes] | None]


def is_archive(path: Path) -> bool:
    """Return whether a file starts like a zip or tar archive."""
    head = _head(path)
    return head.startswith((*_ZIP_MAGICS, *_COMPRESSED_TAR_MAGICS)) or head[257:262] == b"ustar"


@contextmanager
def members(path: Path) -> Iterator[Iterator[Member]]:
    """Open a zip or tar file as a context manager that gives an iterator over its members.

    Raise `MalformedError` if the archive is corrupt or exceeds a size limit.
    """
    packed = path.stat().st_size
    try:
        with ExitStack() as stack:
            head = _head(path)
            if head.startswith(_ZIP_MAGICS):
                # Given a path, zipfile would keep the file open while any member is unclosed.
                file = stack.enter_context(path.open("rb"))
                listed = _zip_members(stack.enter_context(zipfile.ZipFile(file)))
                yield iter(list(_within_limits(listed, packed)))
            else:
                yield _within_limits(_tar_members(_open_tar(path, head, stack), packed), packed)
    except (*_CORRUPTION_ERRORS, OSError) as error:
        if isinstance(error, OSError) and error.errno not in _CORRUPTION_ERRNOS:
            raise
        raise MalformedError(f"it is not a valid zip or tar file: {error}") from error


def _head(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(tarfile.BLOCKSIZE)


def _within_limits(found: Iterator[Member], packed: int) -> Iterator[Member]:
    totals = limits.ArchiveTotals(packed)
    for member in found:
        totals.add(member.entry.name, member.entry.size)
        yield member


def _zip_members(archive: zipfile.ZipFile) -> Iterator[Member]:
    entries = archive.infolist()
    # Zip bombs use overlapping members, and zipfile only warns about them.
    if len({entry.header_offset for entry in entries}) < len(entries):
        raise MalformedError("several of its members overlap")
    for entry in entries:
        # With other methods, zipfile does not limit how much it decompresses at once.
        if entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise MalformedError(f"{entry.filename} uses a compression other than deflate")
        info = tarfile.TarInfo(entry.filename)
        info.type = tarfile.DIRTYPE if entry.filename.endswith("/") else tarfile.REGTYPE
        info.size = entry.file_size
        info.mode = entry.external_attr >> 16
        yield Member(info, partial(archive.open, entry))


class _BoundedHeader(tarfile.TarInfo):
    """A `TarInfo` that rejects huge names and extended headers before tarfile reads them."""

    def _proc_member(self, archive: tarfile.TarFile) -> tarfile.TarInfo:
        if not self.isreg():
            limits.check_size("a member's header", self.size, _MAX_TAR_HEADER)
        return super()._proc_member(archive)  # type: ignore[misc,no-any-return]


def _open_tar(path: Path, head: bytes, stack: ExitStack) -> tarfile.TarFile:
    file: IO[bytes] = stack.enter_context(path.open("rb"))
    is_zstd = head.startswith(_ZSTD_MAGICS)
    if is_zstd:
        reader = zstandard.ZstdDecompressor().stream_reader(file, read_across_frames=True)
        file = stack.enter_context(reader)
    return stack.enter_context(
        tarfile.open(fileobj=file, mode="r|" if is_zstd else "r:*", tarinfo=_BoundedHeader)
    )


def _tar_members(archive: tarfile.TarFile, packed: int) -> Iterator[Member]:
    while entry := archive.next():
        archive.members.clear()  # type: ignore[attr-defined]
        limits.check_unpacked_size("the archive", entry.offset_data, packed=packed)
        if entry.size < 0:
            raise MalformedError(f"{entry.name} has a negative size")
        yield Member(entry, partial(archive.extractfile, entry))
    # tarfile treats a truncated or corrupt header as the end. The real end is two zero blocks.
    if archive.fileobj.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
        raise MalformedError("it is truncated, or a member's header is corrupt")
    # Read to the end, because only then does the decompressor verify its checksum.
    archive.fileobj.read(_MAX_PADDING)
