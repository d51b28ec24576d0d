"""How much a file may claim to hold. docs/inspect.md states these."""

from hipbuild.binaries.window import MalformedError
from hipbuild.wording import size_text

KERNEL_METADATA = 100 * 10**6
TABLE = 10**9
ENTRIES_IN_A_BUNDLE = 1000
MEMBERS = 10**6
_UNPACKED = 50 * 10**9
_RATIO = 1000
_WHATEVER_THE_RATIO = 20 * 10**6


def check_size(what: str, size: int, limit: int) -> None:
    if size > limit:
        raise MalformedError(f"{what} claims {size_text(size)}; the limit is {size_text(limit)}")


def check_unpacked_size(what: str, size: int, *, packed: int) -> None:
    check_size(what, size, min(_UNPACKED, max(_WHATEVER_THE_RATIO, packed * _RATIO)))
