"""Read the `ar` format, which static libraries and Debian packages use."""

from collections.abc import Iterator

from hipbuild.gpu.binaries.byte_range import ByteRange, MalformedError

MAGIC = b"!<arch>\n"
_HEADER_SIZE = 60


def members(archive: ByteRange) -> Iterator[tuple[str, ByteRange]]:
    """Yield the name and the content of each file in an `ar` archive."""
    offset = len(MAGIC)
    while header := archive.peek(offset, _HEADER_SIZE):
        size = header[48:58].strip()
        if not (header.endswith(b"`\n") and size.isdigit()):
            raise MalformedError("an archive member has a corrupt header")
        offset += _HEADER_SIZE
        yield header[:16].decode(errors="replace").rstrip(" /"), archive.part(offset, int(size))
        offset += int(size) + int(size) % 2
