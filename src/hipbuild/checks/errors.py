"""The errors that the results of checks lead to."""

from collections.abc import Sequence

from hipbuild.base.errors import CheckError
from hipbuild.checks.result import GEMM, Check, failures
from hipbuild.checks.table import ON_A_GPU, row_of
from hipbuild.recipe.scripts import CheckScript


def error_for(checks: Sequence[Check], lead: str, hint: str = "") -> CheckError | None:
    """Return an error with the cure for the first failure among `checks`, if there is one."""
    failed = failures(checks)
    if not failed:
        return None
    first, *others = failed
    row = row_of(first)
    cure = row.cure if row else f"see the recipe's check {first.name}"
    return CheckError(
        "check-failed",
        f"{lead}: {first.detail}",
        detail="\n".join(f"{check.name}: {check.detail}" for check in others),
        hint=f"{cure}. {hint}" if hint else cure,
    )


def gpu_required_error(
    checks: Sequence[Check], scripts: Sequence[CheckScript], what: str, *, every_target: bool = True
) -> CheckError | None:
    """Return the error of --require-gpu, if a check on a GPU did not run."""
    names = {row.name for row in ON_A_GPU} - {GEMM}  # The GEMM needs rocBLAS, and is spared.
    names |= {script.name for script in scripts if script.runs == "per-gpu"}
    if not every_target:
        names -= {check.name for check in checks if check.status != "not-run"}
    for check in checks:
        if check.name in names and check.status == "not-run":
            return CheckError(
                "gpu-required",
                f"{what}: --require-gpu is set, and {check.name} did not run: {check.detail}",
                hint="run it where that GPU is, or through a runner: --runner 'srun --gres=gpu:1'",
            )
    return None
