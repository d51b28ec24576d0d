"""The members of a zip or tar file, one after the other and within the limits."""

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
from hipbuild.gpu.binaries.window import MalformedError

if TYPE_CHECKING or sys.version_info >= (3, 12):
    import tarfile
else:  # Distributions still ship Pythons without the extraction filter.
    from backports import tarfile

__all__ = ["Member", "is_archive", "members", "tarfile"]

_ZIP_MAGICS = (b"PK\x03\x04", b"PK\x05\x06")
# pzstd begins with a frame that readers skip.
_ZSTD_MAGICS = (b"\x28\xb5\x2f\xfd", b"\x50\x2a\x4d\x18")
_PACKED_TAR_MAGICS = (b"\x1f\x8b", b"BZh", b"\xfd7zXZ", *_ZSTD_MAGICS)
_LONGEST_TAR_HEADER = 1 << 20
_LONGEST_PADDING = 1 << 20
_DAMAGE = (
    *(EOFError, ValueError, OverflowError, RuntimeError, lzma.LZMAError, zlib.error),
    *(tarfile.TarError, zipfile.BadZipFile, zstandard.ZstdError),
)
# The decompressors' OSError has no number, and a damaged offset gives EINVAL.
_DAMAGE_ERRNOS = (None, errno.EINVAL, errno.ENAMETOOLONG)


@dataclass(frozen=True)
class Member:
    """One entry of an archive. A zip file's is described as a tar file would describe it."""

    entry: tarfile.TarInfo
    open: Callable[[], IO[bytes] | None]


def is_archive(path: Path) -> bool:
    """Tell by its first bytes whether a file is a zip or tar archive."""
    head = _head(path)
    return head.startswith((*_ZIP_MAGICS, *_PACKED_TAR_MAGICS)) or head[257:262] == b"ustar"


@contextmanager
def members(path: Path) -> Iterator[Iterator[Member]]:
    """Open an archive for one pass over its members. Any damage is a `MalformedError`."""
    packed = path.stat().st_size
    try:
        with ExitStack() as stack:
            head = _head(path)
            if head.startswith(_ZIP_MAGICS):
                listed = _zip_members(stack.enter_context(zipfile.ZipFile(path)))
                yield iter(list(_within_limits(listed, packed)))
            else:
                yield _within_limits(_tar_members(_open_tar(path, head, stack), packed), packed)
    except (*_DAMAGE, OSError) as error:
        if isinstance(error, OSError) and error.errno not in _DAMAGE_ERRNOS:
            raise
        raise MalformedError(f"it is not a whole zip or tar file: {error}") from error


def _head(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(tarfile.BLOCKSIZE)


def _within_limits(found: Iterator[Member], packed: int) -> Iterator[Member]:
    tally = limits.Tally(packed)
    for member in found:
        tally.add(member.entry.name, member.entry.size)
        yield member


def _zip_members(archive: zipfile.ZipFile) -> Iterator[Member]:
    entries = archive.infolist()
    # A zip bomb's trick, of which zipfile only warns.
    if len({entry.header_offset for entry in entries}) < len(entries):
        raise MalformedError("several of its members share one content")
    for entry in entries:
        # zipfile puts no bound on what its other methods unpack at once.
        if entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise MalformedError(f"{entry.filename} is compressed, and not with deflate")
        described = tarfile.TarInfo(entry.filename)
        described.type = tarfile.DIRTYPE if entry.filename.endswith("/") else tarfile.REGTYPE
        described.size, described.mode = entry.file_size, entry.external_attr >> 16
        yield Member(described, partial(archive.open, entry))


class _BoundedHeader(tarfile.TarInfo):
    """tarfile reads a long name or an extended header whole, whatever size it claims."""

    def _proc_member(self, archive: tarfile.TarFile) -> tarfile.TarInfo:
        if not self.isreg():
            limits.check_size("a member's header", self.size, _LONGEST_TAR_HEADER)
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
        limits.check_unpacked_size("its content", entry.offset_data, packed=packed)
        if entry.size < 0:
            raise MalformedError(f"{entry.name} claims a size below zero")
        yield Member(entry, partial(archive.extractfile, entry))
    # tarfile takes a cut or damaged header for the end. The true end is two blocks of zeros.
    if archive.fileobj.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
        raise MalformedError("it is cut short, or a member's header is damaged")
    archive.fileobj.read(_LONGEST_PADDING)  # A decompressor checks its sum only at the very end.
