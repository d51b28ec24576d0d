"""The result of a check."""

from collections.abc import Callable, Iterable, Sequence
from typing import Literal

import msgspec

from hipbuild.errors import HipbuildError
from hipbuild.wording import listed

Status = Literal["passed", "failed", "not-run"]


class Check(msgspec.Struct, frozen=True, omit_defaults=True):
    """`not-run` means that nothing was learnt; its detail says why.

    Results are published, so a detail names no folder of the user's where it need not.
    """

    name: str
    status: Status
    detail: str
    target: str | None = None
    """Set where it ran for one target."""
    gpu: str | None = None
    """The processor that it ran on. Generic code can be right on one, and wrong on another."""
    decisive: bool = False
    """Only the artifact explains the result. A failure withdraws it, and a pass undoes that."""
    transient: bool = False
    """A fault of the machine kept it from running, so the next build tries it again."""
    missing_module: str | None = None
    """The module that it lacked. A build tries it again once that is installed."""


def verdict(name: str, faults: Sequence[str], otherwise: str) -> Check:
    return (
        Check(name, "failed", listed(faults, "; ")) if faults else Check(name, "passed", otherwise)
    )


def failures(checks: Iterable[Check]) -> list[Check]:
    return [check for check in checks if check.status == "failed"]


def guarded(name: str, checker: Callable[[], Check | None]) -> list[Check]:
    """A checker's own crash is a failure. None is for a check that does not apply."""
    try:
        return [check] if (check := checker()) else []
    except (HipbuildError, OSError):  # A full disk is no verdict on the artifact.
        raise
    except Exception as error:  # noqa: BLE001
        return [Check(name, "failed", f"the check broke off: {type(error).__name__}: {error}")]
