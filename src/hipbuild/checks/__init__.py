"""Judge an artifact: by reading it, by loading it, and on a GPU. Checks return their results."""

from typing import TYPE_CHECKING

from hipbuild import lazy

if TYPE_CHECKING:
    from hipbuild.checks.by_name import with_recipe_of_its_name
    from hipbuild.checks.consumer import find_consumer
    from hipbuild.checks.floors import check_host, check_rocm
    from hipbuild.checks.gpu import GpuChecks, gpu_check_names, gpu_status, unproven
    from hipbuild.checks.loader_trace import TRACE_VARIABLES, read_trace
    from hipbuild.checks.machine import Machine, connect
    from hipbuild.checks.probe import BuiltProbe, Gpu, ProvideProbe
    from hipbuild.checks.result import Check, Status, failures
    from hipbuild.checks.rocblas import rocblas_gaps, rocblas_processors, uses_rocblas
    from hipbuild.checks.subject import Build, Subject, matches_any, open_subject
    from hipbuild.checks.suite import Suite, check_contents, run_gpu_checks
    from hipbuild.checks.torch_fit import accepts_torch, check_torch
    from hipbuild.checks.wheel_format import Wheel
else:
    __getattr__ = lazy.imports_of(__file__)

__all__ = [
    "TRACE_VARIABLES",
    "Build",
    "BuiltProbe",
    "Check",
    "Gpu",
    "GpuChecks",
    "Machine",
    "ProvideProbe",
    "Status",
    "Subject",
    "Suite",
    "Wheel",
    "accepts_torch",
    "check_contents",
    "check_host",
    "check_rocm",
    "check_torch",
    "connect",
    "failures",
    "find_consumer",
    "gpu_check_names",
    "gpu_status",
    "matches_any",
    "open_subject",
    "read_trace",
    "rocblas_gaps",
    "rocblas_processors",
    "run_gpu_checks",
    "unproven",
    "uses_rocblas",
    "with_recipe_of_its_name",
]
