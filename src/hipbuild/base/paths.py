"""Paths as users write them."""

import errno
import os
from pathlib import Path

from hipbuild.base.errors import InputError


def absolute(path: str | Path, base: Path) -> Path:
    """Return `path` as seen from `base`, with `~` expanded. Links stay: a venv's Python is one."""
    joined = base / os.path.expanduser(path)  # noqa: PTH111 (Path's raises for an unknown user)
    try:
        joined.stat()
    except OSError as error:
        if error.errno in (errno.ELOOP, errno.ENAMETOOLONG):
            message = f"{joined}: {error.strerror}"
            raise InputError("bad-path", message, hint="name another path") from error
    if ".." not in joined.parts:
        return joined
    return joined.resolve() if joined.name == ".." else joined.parent.resolve() / joined.name
