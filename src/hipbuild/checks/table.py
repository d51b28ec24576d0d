"""The table of built-in checks, in the order in which they run.

Each row names a check function, which returns None if it has nothing to report. The list that
contains the row determines the function's input. The function's docstring is its entry in the
manual.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Generic, Literal, TypeVar

from hipbuild.checks.artifact import OpenArtifact, Reading
from hipbuild.checks.gpu.kernels import GpuContext, check_gemm, check_gpu_code, check_probe
from hipbuild.checks.loading.context import Loading
from hipbuild.checks.loading.importing import check_import, check_init_functions
from hipbuild.checks.loading.libraries import check_libraries
from hipbuild.checks.loading.load import check_load
from hipbuild.checks.loading.requirements import (
    check_host,
    check_max_glibc,
    check_openmp,
    check_rccl,
    check_rocblas,
    check_rocm,
)
from hipbuild.checks.loading.torch import check_torch
from hipbuild.checks.loading.user_runtime import check_code_format
from hipbuild.checks.loading.virtual_gpu import check_virtual_gpu
from hipbuild.checks.reading.device_code import check_device_code, check_runs_on, check_targets
from hipbuild.checks.reading.kernel_limits import check_kernel_limits
from hipbuild.checks.reading.kernels import check_kernels
from hipbuild.checks.reading.runpath import check_runpath
from hipbuild.checks.reading.wheel import check_wheel
from hipbuild.checks.result import CODE_FORMAT, GEMM, GPU_CODE, PROBE, Check

Input = TypeVar("Input")

# "refuse": the build is not stored.
# "refuse any": the same, and `index add` rejects the wheel too.
# "withdraw": a decisive failure removes the artifact from that target's index.
# "report": the problem is with the machine, so the failure is only reported.
# "warn": a failure is printed as a warning, and no result is recorded.
_Consequence = Literal["refuse", "refuse any", "withdraw", "report", "warn"]


@dataclass(frozen=True)
class CheckRow(Generic[Input]):
    """A built-in check: its name, its function, the consequence of a failure, and a hint."""

    name: str
    run: Callable[[Input], Check | None]
    on_failure: _Consequence
    hint: str
    applies: Callable[[OpenArtifact], object] = lambda _artifact: True
    """Whether the check applies to an artifact. If not, it is omitted rather than `not-run`."""


_IMPORT_HINT = (
    "check the code that runs when the module is imported; in an extension module, the name in "
    "PyInit_NAME or PYBIND11_MODULE must match the file name"
)

BY_READING: list[CheckRow[Reading]] = [
    CheckRow(
        "device-code",
        check_device_code,
        "refuse",
        "check verify.device-code in the recipe, and the build option that enables HIP: "
        "with a wrong option, many projects silently build for the CPU",
    ),
    CheckRow(
        "targets",
        check_targets,
        "refuse any",
        "pass the targets in the variable that the project reads, as in "
        'define = { MY_ARCHS = "{targets}" }, or remove its hard-coded list. If embedded or '
        'standalone code is not needed on this GPU, set verify.optional-code = ["PATTERN"]',
    ),
    CheckRow(
        "kernels",
        check_kernels,
        "refuse any",
        "define the kernel or variable for every target, and move `#if` into the kernel's body; "
        "if it is never used, list it in verify.optional-kernels in the recipe",
    ),
    CheckRow(
        "kernel-limits",
        check_kernel_limits,
        "warn",
        "reduce the kernel's tile or workgroup size, or make sure it is not launched on that GPU",
    ),
    CheckRow(
        "runpath", check_runpath, "refuse", "remove that path from the project's linker flags"
    ),
    CheckRow("wheel", check_wheel, "refuse", "download the wheel again, or rebuild it"),
    CheckRow("import", check_init_functions, "refuse", _IMPORT_HINT),
    CheckRow(
        "max-glibc",
        check_max_glibc,
        "refuse any",
        "build on a system whose glibc is no newer than max-glibc",
    ),
]

BY_LOADING: list[CheckRow[Loading]] = [
    CheckRow(
        "runs-on",
        check_runs_on,
        "refuse",
        "rebuild for that GPU: hipbuild wheel RECIPE --arch TARGET",
    ),
    CheckRow(
        "torch",
        check_torch,
        "refuse",
        "rebuild for this torch: hipbuild wheel RECIPE --python PYTHON. A recipe that links torch "
        "must set requires.torch = true",
    ),
    CheckRow(
        CODE_FORMAT,
        check_code_format,
        "refuse",
        "rebuild with that torch (--python) or on that machine, for the GPU's exact target, and "
        "remove the project's own -mcode-object-version or --offload-compress",
    ),
    CheckRow(
        "host",
        check_host,
        "report",
        "rebuild on a system that is no newer than this one, or use a newer libstdc++",
    ),
    CheckRow(
        "rocm",
        check_rocm,
        "report",
        "install the missing libraries, or rebuild with this machine's ROCm (--rocm)",
    ),
    CheckRow(
        "rocblas",
        check_rocblas,
        "report",
        "the artifact is valid, but rocBLAS will abort on that GPU",
    ),
    CheckRow("rccl", check_rccl, "warn", "use a ROCm whose RCCL supports that GPU"),
    CheckRow(
        "openmp",
        check_openmp,
        "warn",
        "install it where the artifact will run (libomp5 on Debian and Ubuntu), "
        "or build with that machine's ROCm (--rocm)",
    ),
    CheckRow(
        "libraries",
        check_libraries,
        "refuse",
        "link the library that provides what is missing, and either bundle it or add its "
        "directory to runtime-paths; list plugins in verify.skip-load",
    ),
    CheckRow("load", check_load, "refuse", "check the library's dependencies and initializers"),
    CheckRow("import", check_import, "refuse", _IMPORT_HINT),
    CheckRow(
        "virtual-gpu",
        check_virtual_gpu,
        "refuse",
        "for an undefined variable, define each `extern __device__` one in its own source file, "
        "or build with -fgpu-rdc; for details, run under `AMD_LOG_LEVEL=3 hipbuild virtual-gpu`",
    ),
]

ON_A_GPU: list[CheckRow[GpuContext]] = [
    CheckRow(
        PROBE,
        check_probe,
        "report",
        "the problem is with the machine or the runner, not the build; run `hipbuild probe` there",
    ),
    CheckRow(
        GEMM,
        check_gemm,
        "report",
        "the problem is with the machine's rocBLAS, not the build; run `hipbuild probe` there",
    ),
    CheckRow(
        GPU_CODE,
        check_gpu_code,
        "withdraw",
        "rebuild for that GPU's target, with a ROCm that is no newer than the runtime",
        applies=lambda artifact: artifact.targets,
    ),
]

CHECKS: list[CheckRow[Any]] = [*BY_READING, *BY_LOADING, *ON_A_GPU]

# Appended to a built-in check's name if the recipe has a check of the same name, so that adding a
# built-in check never renames a recipe's.
BUILT_IN_SUFFIX = " (built-in)"


def row_of(check: Check) -> CheckRow[Any] | None:
    """Look up a check in the table of built-in checks. Return None for a recipe's own check."""
    name = check.name.removesuffix(BUILT_IN_SUFFIX)
    return next((row for row in CHECKS if row.name == name), None)
