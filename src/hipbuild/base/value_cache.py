"""An on-disk cache for values that are slow to compute."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import msgspec

from hipbuild.base import events
from hipbuild.base.errors import InputError, MissingError
from hipbuild.base.files import is_writable, sha256_of
from hipbuild.base.records import digest_of, read_record, write_record

_MAX_UNCACHED_BYTES = 1 << 20


class _CacheEntry(msgspec.Struct, kw_only=True):
    schema: Literal[1] = 1
    value: str
    digest: str
    """A checksum of `value`, which can be any text, so corruption would otherwise go unnoticed."""


@dataclass(frozen=True)
class ValueCache:
    """A key-value cache on disk. A missing or damaged entry is treated as a cache miss."""

    directory: Path
    read_only: bool = False

    def get(self, *key: object) -> str | None:
        """Return the cached value for `key`, or None on a cache miss."""
        with suppress(OSError, MissingError, InputError):
            entry = read_record(self._path(key), _CacheEntry)
            if entry.digest == digest_of(entry.value):
                return entry.value
        return None

    def put(self, *key: object, value: str) -> None:
        """Store `value` under `key`, if the cache is writable."""
        if not self.read_only and is_writable(self.directory):
            write_record(self._path(key), _CacheEntry(value=value, digest=digest_of(value)))

    def sha256_of(self, path: Path) -> str:
        """Return a file's SHA-256. For a large file, it is cached until the file changes."""
        status = path.stat()
        if status.st_size <= _MAX_UNCACHED_BYTES:
            return sha256_of(path)
        key = ("sha256", str(path), status.st_ino, status.st_size, status.st_ctime_ns)
        digest = self.get(*key)
        if not digest:
            with events.task(f"hashing {path.name}"):
                digest = sha256_of(path)
            with suppress(OSError):
                self.put(*key, value=digest)
        return digest

    def _path(self, key: object) -> Path:
        return self.directory / f"{digest_of(ascii(key))[:32]}.json"
