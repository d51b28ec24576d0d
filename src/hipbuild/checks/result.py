"""The result of a check."""

from collections.abc import Iterable, Sequence
from typing import Literal

import msgspec

from hipbuild.base.wording import format_list

CODE_FORMAT = "code-format"
PROBE, GEMM, GPU_CODE = "gpu-probe", "gpu-gemm", "gpu-code"

Status = Literal["passed", "failed", "not-run"]


class Check(msgspec.Struct, frozen=True, omit_defaults=True):
    """The result of one check. `not-run` means that it was inconclusive, and `detail` says why.

    Results are published, so `detail` should not include the user's paths unless it has to.
    """

    name: str
    status: Status
    detail: str
    target: str | None = None
    """The target that was checked, if the check ran for a single target."""
    gpu: str | None = None
    """The GPU model that the check ran on. Generic code can work on one and fail on another."""
    decisive: bool = False
    """Whether the result is evidence about the build itself, whatever machine it came from.

    A decisive failure stops the build's index from offering it, until a later decisive pass.
    """
    transient: bool = False
    """Whether a temporary problem with the machine stopped the check, so that it is retried."""
    missing_module: str | None = None
    """The Python module that was missing. The check is retried once that is installed."""

    @property
    def withdraws(self) -> bool:
        """Whether this failure proves the build broken, so that its index must stop offering it.

        Any other failure fails the command and blocks a new release, but not a released build.
        """
        return self.status == "failed" and self.decisive


def verdict(name: str, problems: Sequence[str], pass_detail: str) -> Check:
    """Return a failure that lists `problems`, or a pass with `pass_detail` if there are none."""
    if problems:
        return Check(name, "failed", format_list(problems, "; "))
    return Check(name, "passed", pass_detail)


def failures(checks: Iterable[Check]) -> list[Check]:
    """Return the checks that have failed."""
    return [check for check in checks if check.status == "failed"]


def result_of(name: str, checks: Iterable[Check]) -> Check | None:
    """Return the first result of the check with this name."""
    return next((check for check in checks if check.name == name), None)


def has_failed(name: str, checks: Iterable[Check]) -> bool:
    """Return whether the check with this name has failed."""
    return bool(result_of(name, failures(checks)))


def gpu_status(checks: Sequence[Check]) -> Status:
    """Return the overall status of the checks that ran an artifact on a GPU, for one target.

    This is `not-run` unless `gpu-probe`, the self-test of the GPU, passed.
    """
    if not any(check.name == PROBE and check.status == "passed" for check in checks):
        return "not-run"
    relevant = [check for check in checks if check.target and check.name not in (PROBE, GEMM)]
    if failures(relevant):
        return "failed"
    return (
        "passed" if relevant and all(check.status == "passed" for check in relevant) else "not-run"
    )
