"""The precompiled headers that are kept between builds, up to a size limit.

A build works on its own link to each, so an entry can be removed at any time. A store that cannot
be read or written only costs time.
"""

import os
import shutil
from contextlib import AbstractContextManager, nullcontext, suppress
from pathlib import Path

from hipbuild.builder.launcher.slots import turn


def locked(store: str | None, key: str) -> AbstractContextManager[None]:
    """Wait until no other build is making this header, and keep the others waiting."""
    if not store:
        return nullcontext()
    with suppress(OSError):
        Path(store).mkdir(exist_ok=True)
    return turn(Path(store, f"{key}.lock"))


def fetch(store: str | None, file: Path) -> bool:
    """Create `file` from the entry of the same name, and return whether there is one."""
    if store:
        with suppress(OSError):
            _link_or_copy(Path(store, file.name), file)
        with suppress(OSError):
            os.utime(Path(store, file.name))
    return file.exists()


def keep(store: str | None, file: Path, limit: int) -> None:
    """Add `file`, and remove the least recently used entries that exceed `limit` bytes."""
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
