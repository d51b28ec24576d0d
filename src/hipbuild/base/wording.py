"""Format lists, counts, sizes and durations for messages."""

import math
from collections.abc import Iterable

_MAX_LISTED = 5


def format_list(items: Iterable[object], separator: str = ", ") -> str:
    """Join `items`, shortening a long list as in "a, b, c, d, e, and 3 more"."""
    texts = list(map(str, items))
    if len(texts) > _MAX_LISTED + 1:
        texts[_MAX_LISTED:] = [f"and {len(texts) - _MAX_LISTED} more"]
    return separator.join(texts)


def pluralize(count: int, noun: str, plural: str | None = None) -> str:
    """Return a number with its noun, as in "1 file" or "2 files"."""
    plural = plural or f"{noun}s"
    return f"{count} {noun if count == 1 else plural}"


def format_size(size: int) -> str:
    """Format a number of bytes, as in "1.5 GB"."""
    for unit, scale in (("TB", 10**12), ("GB", 10**9), ("MB", 10**6)):
        if size >= scale:
            decimals = 1 if size < 10 * scale else 0
            return f"{size / scale:.{decimals}f} {unit}"
    return f"{math.ceil(size / 1000)} kB"


def format_duration(seconds: float) -> str:
    """Format a duration, as in "3 min 20 s"."""
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes} min {rest} s" if minutes else f"{rest} s"
