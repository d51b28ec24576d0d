"""Lists and counts, for messages."""

import math
from collections.abc import Iterable

_MOST_LISTED = 5


def listed(items: Iterable[object], separator: str = ", ") -> str:
    """Join the first few of `items`, and say how many more there are."""
    words = list(map(str, items))
    if len(words) > _MOST_LISTED + 1:
        words[_MOST_LISTED:] = [f"and {len(words) - _MOST_LISTED} more"]
    return separator.join(words)


def counted(count: int, noun: str, plural: str | None = None) -> str:
    """Return a number with its noun, as in "1 file" or "2 files"."""
    plural = plural or f"{noun}s"
    return f"{count} {noun if count == 1 else plural}"


def size_text(size: int) -> str:
    """Return a number of bytes as people write it, as in "1.5 GB"."""
    for unit, scale in (("TB", 10**12), ("GB", 10**9), ("MB", 10**6)):
        if size >= scale:
            decimals = 1 if size < 10 * scale else 0
            return f"{size / scale:.{decimals}f} {unit}"
    return f"{math.ceil(size / 1000)} kB"


def duration_text(seconds: float) -> str:
    """Return a time as people say it, as in 3 min 20 s."""
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes} min {rest} s" if minutes else f"{rest} s"
