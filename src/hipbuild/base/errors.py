"""Every expected failure: what is wrong, what to do about it, and the exit code."""

import difflib
import errno
from collections.abc import Iterable
from pathlib import Path
from typing import ClassVar

from hipbuild.base.redaction import for_display

NO_SPACE = (errno.ENOSPC, errno.EDQUOT)
_CURES = {
    **dict.fromkeys(NO_SPACE, "free some space, as `hipbuild cache prune` does"),
    **dict.fromkeys((errno.EACCES, errno.EROFS), "have its owner open it to you"),
}


class HipbuildError(Exception):
    """A failure that the user can act on. `code` is stable; the wording is not."""

    exit_code: ClassVar[int]
    recipe: str | None = None
    """With `targets`, it names the builds of a run that have failed in this way."""
    targets: tuple[str, ...] = ()
    log: Path | None = None

    def __init__(self, code: str, message: str, *, hint: str, detail: str = "") -> None:
        self.code = code
        self.message = for_display(message)
        self.hint = for_display(hint)
        self.detail = for_display(detail.strip("\n"))
        super().__init__(self.message)


class InputError(HipbuildError):
    """A flag, setting or recipe is wrong."""

    exit_code = 2


class MissingError(HipbuildError):
    """The machine or the network lacks something."""

    exit_code = 3


class BuildError(HipbuildError):
    """A patch or a build step failed."""

    exit_code = 4


class CheckError(HipbuildError):
    """An artifact does not hold what it should."""

    exit_code = 5


def as_hipbuild_error(error: HipbuildError | OSError) -> HipbuildError:
    """Return `error` with a code and a hint, which an OSError lacks."""
    if isinstance(error, HipbuildError):
        return error
    place = error.filename2 or error.filename
    reason = str(error.strerror or error)
    cure = _CURES.get(error.errno or 0, "check that path")
    return MissingError(
        "file-system",
        f"{place}: {reason}" if place else reason,
        hint=f"{cure}, or change the flag or setting that names it, such as --wheelhouse, "
        "HIPBUILD_CACHE_DIR, HIPBUILD_TOOLCHAIN_DIR or TMPDIR",
    )


def suggest(word: str, known: Iterable[str]) -> str:
    """Return a hint that names the closest of `known`, or else all of them."""
    names = sorted(known)
    if close := difflib.get_close_matches(word.lower(), names, n=1):
        return f"did you mean {close[0]}?"
    return f"choose from {', '.join(names)}" if names else "there are none to choose from"
