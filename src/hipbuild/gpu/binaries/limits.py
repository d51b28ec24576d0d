"""How much a file may claim to hold. docs/reference/limits.md states these."""

from dataclasses import dataclass

from hipbuild.base.wording import size_text
from hipbuild.gpu.binaries.window import MalformedError

KERNEL_METADATA = 100 * 10**6
TABLE = 10**9
ENTRIES_IN_A_BUNDLE = 1000
_MEMBERS = 10**6
_UNPACKED = 50 * 10**9
_RATIO = 1000
_WHATEVER_THE_RATIO = 20 * 10**6


def check_size(what: str, size: int, limit: int) -> None:
    """Raise `MalformedError` if a size is beyond its limit."""
    if size > limit:
        raise MalformedError(f"{what} claims {size_text(size)}; the limit is {size_text(limit)}")


def check_unpacked_size(what: str, size: int, *, packed: int) -> None:
    """Raise `MalformedError` if `packed` bytes claim to unpack to too many."""
    check_size(what, size, min(_UNPACKED, max(_WHATEVER_THE_RATIO, packed * _RATIO)))


@dataclass
class Tally:
    """The number and the size of an archive's members so far."""

    packed: int
    _count: int = 0
    _size: int = 0

    def add(self, name: str, size: int) -> None:
        """Count a member, and raise `MalformedError` if that passes a limit."""
        self._count, self._size = self._count + 1, self._size + size
        if self._count > _MEMBERS:
            raise MalformedError(f"it has more than {_MEMBERS} members, which is the limit")
        check_unpacked_size(f"with {name}, its content", self._size, packed=self.packed)
