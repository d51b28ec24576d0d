"""The cache of precompiled headers that builds share, with a size limit.

Each build uses its own hard link or copy of an entry, so entries can be removed at any time. If the
cache cannot be read or written, builds are only slower.
"""

import os
import shutil
from contextlib import AbstractContextManager, nullcontext, suppress
from pathlib import Path

from hipbuild.builder.launcher.slots import exclusive_lock


def locked(store: str | None, key: str) -> AbstractContextManager[None]:
    """Lock a key in the cache directory `store`, so only one build precompiles that header."""
    if not store:
        return nullcontext()
    with suppress(OSError):
        Path(store).mkdir(exist_ok=True)
    return exclusive_lock(Path(store, f"{key}.lock"))


def fetch(store: str | None, file: Path) -> bool:
    """Link or copy the file named like `file` from the cache `store`. Return True on a hit."""
    if store:
        with suppress(OSError):
            _link_or_copy(Path(store, file.name), file)
        with suppress(OSError):
            os.utime(Path(store, file.name))
    return file.exists()


def put(store: str | None, file: Path, limit: int) -> None:
    """Add `file` to the cache `store`, and evict the least recently used files beyond `limit`."""
    if not store:
        return
    with suppress(OSError):
        _link_or_copy(file, Path(store, file.name))
    entries = []
    for path in Path(store).glob("*.gch*"):
        with suppress(OSError):
            entries.append((path.stat(), path))
    total = 0
    for status, path in sorted(entries, key=lambda entry: -entry[0].st_mtime_ns):
        if total + status.st_size <= limit:
            total += status.st_size
        else:
            with suppress(OSError):
                path.unlink()


def _link_or_copy(source: Path, destination: Path) -> None:
    temporary = destination.with_name(f"{destination.name}.{os.urandom(4).hex()}")
    try:
        try:
            os.link(source, temporary)
        except OSError:
            shutil.copyfile(source, temporary)
        temporary.replace(destination)
    finally:
        temporary.unlink(missing_ok=True)
