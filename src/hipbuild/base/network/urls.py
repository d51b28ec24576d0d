"""Types and helpers for downloads that do not need the slow import of an HTTP client."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import unquote, urlsplit


class UnreachableError(Exception):
    """A download failed. The caller turns this into an error with a suitable hint."""


class BusyError(UnreachableError):
    """A download failed because the server was busy or did not respond, on every retry."""


@dataclass(frozen=True)
class Download:
    """A file to download."""

    url: str
    digests: Mapping[str, str] = field(default_factory=dict)
    """The file's hashes according to its package index, keyed by algorithm."""
    headers: Mapping[str, str] = field(default_factory=dict)
    """The HTTP headers that authenticate the request."""


def local_path(url: str) -> Path | None:
    """Return the path that a `file:` URL names, or None for any other URL."""
    with suppress(ValueError):
        parts = urlsplit(url)
        if parts.scheme == "file":
            return Path(unquote(parts.path))
    return None
