"""The result of a check."""

from collections.abc import Iterable, Sequence
from typing import Literal

import msgspec

_MOST_LISTED = 5


class Check(msgspec.Struct, frozen=True):
    """`not-run` means that nothing was learnt; its detail says why."""

    name: str
    status: Literal["passed", "failed", "not-run"]
    detail: str


def verdict(name: str, faults: Sequence[str], otherwise: str) -> Check:
    return (
        Check(name, "failed", listed(faults, "; ")) if faults else Check(name, "passed", otherwise)
    )


def listed(items: Iterable[object], separator: str = ", ") -> str:
    words = list(map(str, items))
    rest = [f"and {len(words) - _MOST_LISTED} more"] if len(words) > _MOST_LISTED + 1 else []
    return separator.join(words[:_MOST_LISTED] + rest if rest else words)


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"
