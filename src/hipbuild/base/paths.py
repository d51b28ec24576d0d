"""Resolve paths that the user supplied."""

import errno
import os
from pathlib import Path

from hipbuild.base.errors import InputError


def absolute(path: str | Path, base: Path) -> Path:
    """Make `path` absolute relative to `base`, expanding `~`.

    Symlinks are kept, because a virtual environment's Python is a symlink. The exception is a path
    that contains `..`, whose parent directory is resolved.
    """
    joined = base / os.path.expanduser(path)  # noqa: PTH111 (Path raises for an unknown user)
    try:
        joined.stat()
    except OSError as error:
        if error.errno in (errno.ELOOP, errno.ENAMETOOLONG):
            message = f"{joined}: {error.strerror}"
            raise InputError("bad-path", message, hint="specify a different path") from error
    if ".." not in joined.parts:
        return joined
    return joined.resolve() if joined.name == ".." else joined.parent.resolve() / joined.name
