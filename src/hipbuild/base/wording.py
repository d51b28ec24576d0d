"""Lists and counts, for messages."""

from collections.abc import Iterable

_MOST_LISTED = 5


def listed(items: Iterable[object], separator: str = ", ") -> str:
    words = list(map(str, items))
    rest = [f"and {len(words) - _MOST_LISTED} more"] if len(words) > _MOST_LISTED + 1 else []
    return separator.join(words[:_MOST_LISTED] + rest if rest else words)


def counted(count: int, noun: str, plural: str | None = None) -> str:
    return f"{count} {noun if count == 1 else plural or f'{noun}s'}"


def size_text(size: int) -> str:
    for unit, scale in (("TB", 10**12), ("GB", 10**9), ("MB", 10**6)):
        if size >= scale:
            return f"{size / scale:.{1 if size < 10 * scale else 0}f} {unit}"
    return f"{-(-size // 1000)} kB"
