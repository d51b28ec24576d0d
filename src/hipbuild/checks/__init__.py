"""Judge an artifact: by reading it, by loading it, and on a GPU. Checks return their results."""

from typing import TYPE_CHECKING

from hipbuild import lazy

if TYPE_CHECKING:
    from hipbuild.checks.consumer import Consumer, find_consumer
    from hipbuild.checks.gpu import GpuChecks, gpu_check_names, gpu_status, unproven
    from hipbuild.checks.loader_trace import TRACE_VARIABLES, read_trace
    from hipbuild.checks.probe import BuiltProbe, Gpu, ProvideProbe
    from hipbuild.checks.result import Check, Status, failures
    from hipbuild.checks.rocblas import rocblas_gaps, uses_rocblas
    from hipbuild.checks.subject import Build, Subject, matches_any, open_subject
    from hipbuild.checks.suite import Suite, check_contents, run_gpu_checks
    from hipbuild.checks.torch_fit import accepts_torch, passed_over_by_loader
else:
    __getattr__ = lazy.imports_of(__file__)

__all__ = [
    "TRACE_VARIABLES",
    "Build",
    "BuiltProbe",
    "Check",
    "Consumer",
    "Gpu",
    "GpuChecks",
    "ProvideProbe",
    "Status",
    "Subject",
    "Suite",
    "accepts_torch",
    "check_contents",
    "failures",
    "find_consumer",
    "gpu_check_names",
    "gpu_status",
    "matches_any",
    "open_subject",
    "passed_over_by_loader",
    "read_trace",
    "rocblas_gaps",
    "run_gpu_checks",
    "unproven",
    "uses_rocblas",
]
