"""Convert check results into errors."""

from collections.abc import Sequence

from hipbuild.base.errors import CheckError
from hipbuild.checks.result import GEMM, Check, failures
from hipbuild.checks.table import ON_A_GPU, row_of
from hipbuild.recipe.scripts import CheckScript


def error_for(checks: Sequence[Check], lead: str, hint: str = "") -> CheckError | None:
    """Return an error for the first failure in `checks`, or None if no check failed.

    `lead` starts the message, and `hint` is appended to the check's own hint.
    """
    failed = failures(checks)
    if not failed:
        return None
    first, *others = failed
    row = row_of(first)
    fix = row.hint if row else f"see the recipe's check {first.name}"
    return CheckError(
        "check-failed",
        f"{lead}: {first.detail}",
        detail="\n".join(f"{check.name}: {check.detail}" for check in others),
        hint=f"{fix}. {hint}" if hint else fix,
    )


def gpu_required_error(
    checks: Sequence[Check],
    scripts: Sequence[CheckScript],
    subject: str,
    *,
    every_target: bool = True,
) -> CheckError | None:
    """Return the error for `--require-gpu` if a check that needs a GPU did not run, or else None.

    `scripts` are the recipe's own checks, and `subject` starts the message. Without `every_target`,
    it is enough for each check to have run for one GPU target.
    """
    names = {row.name for row in ON_A_GPU} - {GEMM}  # Exempt, because it requires rocBLAS.
    names |= {script.name for script in scripts if script.runs == "per-gpu"}
    if not every_target:
        names -= {check.name for check in checks if check.status != "not-run"}
    for check in checks:
        if check.name in names and check.status == "not-run":
            return CheckError(
                "gpu-required",
                f"--require-gpu is set, but {check.name} did not run for {subject} "
                f"({check.detail})",
                hint="run on a machine with that GPU, or pass --runner 'srun --gres=gpu:1'",
            )
    return None
