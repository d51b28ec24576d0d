"""Size limits for untrusted files. They are documented in docs/reference/limits.md."""

from dataclasses import dataclass

from hipbuild.base.wording import format_size
from hipbuild.gpu.binaries.byte_range import MalformedError

MAX_METADATA_SIZE = 100 * 10**6
MAX_TABLE_SIZE = 10**9
MAX_BUNDLE_ENTRIES = 1000
_MAX_MEMBERS = 10**6
_MAX_UNPACKED_SIZE = 50 * 10**9
_MAX_RATIO = 1000
_ALWAYS_ALLOWED_SIZE = 20 * 10**6


def check_size(what: str, size: int, limit: int) -> None:
    """Raise `MalformedError` if `size` exceeds `limit`. `what` names the data in the message."""
    if size > limit:
        raise MalformedError(
            f"{what} declares {format_size(size)}; the limit is {format_size(limit)}"
        )


def check_unpacked_size(what: str, size: int, *, packed: int) -> None:
    """Raise `MalformedError` if `packed` bytes expand to an implausibly large `size`."""
    check_size(what, size, min(_MAX_UNPACKED_SIZE, max(_ALWAYS_ALLOWED_SIZE, packed * _MAX_RATIO)))


@dataclass
class ArchiveTotals:
    """The running count and total size of an archive's members."""

    packed: int
    _count: int = 0
    _size: int = 0

    def add(self, name: str, size: int) -> None:
        """Add an archive member to the totals. Raise `MalformedError` if they exceed a limit."""
        self._count += 1
        self._size += size
        if self._count > _MAX_MEMBERS:
            raise MalformedError(f"it exceeds the limit of {_MAX_MEMBERS} members")
        check_unpacked_size(f"the archive up to {name}", self._size, packed=self.packed)
