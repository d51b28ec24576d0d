"""The exceptions for expected failures. Each has a message, a hint and an exit code."""

import difflib
import errno
from collections.abc import Iterable
from pathlib import Path
from typing import ClassVar

from hipbuild.base.redaction import for_display

NO_SPACE = (errno.ENOSPC, errno.EDQUOT)
_HINTS_BY_ERRNO = {
    **dict.fromkeys(NO_SPACE, "free up disk space, for example with `hipbuild cache prune`"),
    **dict.fromkeys((errno.EACCES, errno.EROFS), "ask its owner for access"),
}


class HipbuildError(Exception):
    """A failure that the user can act on.

    `message` says what is wrong, `hint` says what to do, and `detail` has any evidence, such as an
    excerpt of a log. `code` is stable across versions, but the wording is not.
    """

    exit_code: ClassVar[int]
    recipe: str | None = None
    """The name of the recipe whose build failed. With `targets`, it identifies that build."""
    targets: tuple[str, ...] = ()
    log: Path | None = None

    def __init__(self, code: str, message: str, *, hint: str, detail: str = "") -> None:
        self.code = code
        self.message = for_display(message)
        self.hint = for_display(hint)
        self.detail = for_display(detail.strip("\n"))
        super().__init__(self.message)


class InputError(HipbuildError):
    """A flag, setting or recipe is invalid."""

    exit_code = 2


class MissingError(HipbuildError):
    """Something is missing from this machine, or is unavailable on the network."""

    exit_code = 3


class BuildError(HipbuildError):
    """A patch or a build step failed."""

    exit_code = 4


class CheckError(HipbuildError):
    """An artifact failed verification."""

    exit_code = 5


def as_hipbuild_error(error: HipbuildError | OSError) -> HipbuildError:
    """Convert an OSError to a HipbuildError with a hint. Return any other error unchanged."""
    if isinstance(error, HipbuildError):
        return error
    path = error.filename2 or error.filename
    reason = str(error.strerror or error)
    fix = _HINTS_BY_ERRNO.get(error.errno or 0, "check the path")
    return MissingError(
        "file-system",
        f"{path}: {reason}" if path else reason,
        hint=f"{fix}, or choose another location with --wheelhouse, "
        "HIPBUILD_CACHE_DIR, HIPBUILD_TOOLCHAIN_DIR or TMPDIR",
    )


def suggest(name: str, known: Iterable[str]) -> str:
    """Return a hint for an unknown name: the closest match in `known`, or else all the choices."""
    names = sorted(known)
    if close := difflib.get_close_matches(name.lower(), names, n=1):
        return f"did you mean {close[0]}?"
    return f"choose from {', '.join(names)}" if names else "there are none to choose from"
