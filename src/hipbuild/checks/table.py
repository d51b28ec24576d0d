"""The built-in checks, in their order. A check is a function and a row here.

A check returns None where it has nothing to say. The list that its row is in says what it needs.
Its docstring is its entry in the manual.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Generic, Literal, TypeVar

from hipbuild.checks.artifact import OpenArtifact, Reading
from hipbuild.checks.gpu.kernels import GpuTrial, check_gemm, check_gpu_code, check_probe
from hipbuild.checks.loading.context import Loading
from hipbuild.checks.loading.floors import (
    check_host,
    check_max_glibc,
    check_openmp,
    check_rccl,
    check_rocblas,
    check_rocm,
)
from hipbuild.checks.loading.importing import check_import, check_init_functions
from hipbuild.checks.loading.libraries import check_libraries
from hipbuild.checks.loading.load import check_load
from hipbuild.checks.loading.torch import check_torch
from hipbuild.checks.loading.user_runtime import check_code_format
from hipbuild.checks.loading.virtual_gpu import check_virtual_gpu
from hipbuild.checks.reading.device_code import check_device_code, check_runs_on, check_targets
from hipbuild.checks.reading.kernel_limits import check_kernel_limits
from hipbuild.checks.reading.kernels import check_kernels
from hipbuild.checks.reading.runpath import check_runpath
from hipbuild.checks.reading.wheel import check_wheel
from hipbuild.checks.result import CODE_FORMAT, GEMM, GPU_CODE, PROBE, Check

Given = TypeVar("Given")

# "refuse": a build is not stored. "refuse any": nor is a wheel that someone adds.
# "withdraw": a decisive failure takes the artifact out of the index of that target.
# "report": the problem is the machine's.
# "warn": the failure is only a warning, and the check has no result of its own.
_Consequence = Literal["refuse", "refuse any", "withdraw", "report", "warn"]


@dataclass(frozen=True)
class CheckRow(Generic[Given]):
    """One check: its name, its function, what its failure does, and the cure."""

    name: str
    run: Callable[[Given], Check | None]
    on_failure: _Consequence
    cure: str
    applies: Callable[[OpenArtifact], object] = lambda _artifact: True
    """Where this is false, the check is not even listed as not-run."""


_CURE_FOR_IMPORT = (
    "see what the module does when it is imported; in an extension module, the name in "
    "PyInit_NAME or PYBIND11_MODULE must be that of its file"
)

BY_READING: list[CheckRow[Reading]] = [
    CheckRow(
        "device-code",
        check_device_code,
        "refuse",
        "check the recipe's verify.device-code, and its switch for HIP: "
        "a wrong one builds for the CPU and exits 0",
    ),
    CheckRow(
        "targets",
        check_targets,
        "refuse any",
        "give the project its targets by the name that it reads, as in "
        'define = { MY_ARCHS = "{targets}" }, or patch out its own list. If code that is held as '
        'data is not needed on this GPU, name its file in verify.optional-code = ["PATTERN"]',
    ),
    CheckRow(
        "kernels",
        check_kernels,
        "refuse any",
        "define the kernel or variable for every target, and put `#if` inside a kernel's body; "
        "one that is never used can be listed in the recipe's verify.optional-kernels",
    ),
    CheckRow(
        "kernel-limits",
        check_kernel_limits,
        "warn",
        "make its tiles or its workgroup smaller, or see that it is never launched there",
    ),
    CheckRow("runpath", check_runpath, "refuse", "have the project link without that path"),
    CheckRow("wheel", check_wheel, "refuse", "get or build the wheel again"),
    CheckRow("import", check_init_functions, "refuse", _CURE_FOR_IMPORT),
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
        "build it for that GPU: hipbuild wheel RECIPE --arch TARGET",
    ),
    CheckRow(
        "torch",
        check_torch,
        "refuse",
        "build it for this torch: hipbuild wheel RECIPE --python EXE, with "
        "requires.torch = true in a recipe that links torch",
    ),
    CheckRow(
        CODE_FORMAT,
        check_code_format,
        "refuse",
        "build it with that torch (--python) or on that machine, for the GPU's own target, and "
        "remove the project's own -mcode-object-version or --offload-compress",
    ),
    CheckRow(
        "host",
        check_host,
        "report",
        "build it on a system as old as this one, or load a newer libstdc++",
    ),
    CheckRow(
        "rocm",
        check_rocm,
        "report",
        "install those libraries, or build it with the ROCm that is here (--rocm)",
    ),
    CheckRow(
        "rocblas",
        check_rocblas,
        "report",
        "the artifact is sound, but rocBLAS will stop it on that GPU",
    ),
    CheckRow("rccl", check_rccl, "warn", "on that GPU it needs a ROCm whose RCCL supports it"),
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
        "link it with the library that has what is missing, and pack that library "
        "or name its folder in runtime-paths; a plug-in can be named in verify.skip-load",
    ),
    CheckRow("load", check_load, "refuse", "see what the library needs and does when it starts"),
    CheckRow("import", check_import, "refuse", _CURE_FOR_IMPORT),
    CheckRow(
        "virtual-gpu",
        check_virtual_gpu,
        "refuse",
        "for an undefined variable, define each `extern __device__` one in its own source file, "
        "or build with -fgpu-rdc; for more, start it under `AMD_LOG_LEVEL=3 hipbuild virtual-gpu`",
    ),
]

ON_A_GPU: list[CheckRow[GpuTrial]] = [
    CheckRow(
        PROBE,
        check_probe,
        "report",
        "the fault lies with that machine or the runner; try `hipbuild probe` there",
    ),
    CheckRow(
        GEMM,
        check_gemm,
        "report",
        "the fault lies with that machine's rocBLAS; try `hipbuild probe` there",
    ),
    CheckRow(
        GPU_CODE,
        check_gpu_code,
        "withdraw",
        "build it with a ROCm no newer than the one that runs it, for that GPU's target",
        applies=lambda artifact: artifact.targets,
    ),
]

CHECKS: list[CheckRow[Any]] = [*BY_READING, *BY_LOADING, *ON_A_GPU]

# A recipe's own check keeps its name when a later hipbuild adds a check of that name.
BUILT_IN_SUFFIX = " (built-in)"


def row_of(check: Check) -> CheckRow[Any] | None:
    """Return the row of a result's check, or None if that check is a recipe's own."""
    name = check.name.removesuffix(BUILT_IN_SUFFIX)
    return next((row for row in CHECKS if row.name == name), None)
