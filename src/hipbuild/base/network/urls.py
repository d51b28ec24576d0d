"""What callers of a download need to know, without the cost of importing an HTTP client."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import unquote, urlsplit


class UnreachableError(Exception):
    """A URL gave no file. The caller knows what it was for, and so what to advise."""


class BusyError(UnreachableError):
    """The server stayed busy or silent through every retry."""


@dataclass(frozen=True)
class Download:
    """A file to download."""

    url: str
    digests: Mapping[str, str] = field(default_factory=dict)
    """The hashes that its index states, by algorithm."""
    headers: Mapping[str, str] = field(default_factory=dict)
    """The HTTP headers that authenticate the request."""


def local_path(url: str) -> Path | None:
    """Return the path that a `file:` URL names, or None for any other URL."""
    with suppress(ValueError):
        parts = urlsplit(url)
        if parts.scheme == "file":
            return Path(unquote(parts.path))
    return None
