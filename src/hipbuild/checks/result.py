"""The result of a check."""

from collections.abc import Iterable, Sequence
from typing import Literal

import msgspec

from hipbuild.base.wording import listed

CODE_FORMAT = "code-format"
PROBE, GEMM, GPU_CODE = "gpu-probe", "gpu-gemm", "gpu-code"

Status = Literal["passed", "failed", "not-run"]


class Check(msgspec.Struct, frozen=True, omit_defaults=True):
    """The result of one check. `not-run` means that nothing was learnt; its detail says why.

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
    """The result is evidence about the build itself, whatever machine it came from.

    A decisive failure withdraws the build, and a later decisive pass restores it.
    """
    transient: bool = False
    """A fault of the machine kept it from running, so the next build tries it again."""
    missing_module: str | None = None
    """The module that it lacked. A build tries it again once that is installed."""

    @property
    def withdraws(self) -> bool:
        """Whether this is a failure with positive evidence against the build.

        Any other failure fails the run and holds a new release, but leaves a live build alone.
        """
        return self.status == "failed" and self.decisive


def verdict(name: str, faults: Sequence[str], otherwise: str) -> Check:
    """Return a failure that lists the faults, or with none a pass that says `otherwise`."""
    if faults:
        return Check(name, "failed", listed(faults, "; "))
    return Check(name, "passed", otherwise)


def failures(checks: Iterable[Check]) -> list[Check]:
    """Return the checks that have failed."""
    return [check for check in checks if check.status == "failed"]


def result_of(name: str, checks: Iterable[Check]) -> Check | None:
    """Return the first result of the check with this name."""
    return next((check for check in checks if check.name == name), None)


def has_failed(name: str, checks: Iterable[Check]) -> bool:
    """Tell whether the check with this name has failed."""
    return bool(result_of(name, failures(checks)))


def gpu_status(checks: Sequence[Check]) -> Status:
    """Sum up one target's results on a GPU. A faulty GPU says nothing of the artifact."""
    if not any(check.name == PROBE and check.status == "passed" for check in checks):
        return "not-run"
    tried = [check for check in checks if check.target and check.name not in (PROBE, GEMM)]
    if failures(tried):
        return "failed"
    return "passed" if tried and all(check.status == "passed" for check in tried) else "not-run"
