"""Judge an artifact: by reading it, by loading it, and on a GPU. Checks return their results."""

from hipbuild.checks.consumer import Consumer, find_consumer
from hipbuild.checks.gpu import GpuChecks, gpu_check_names, gpu_status, unproven
from hipbuild.checks.probe import BuiltProbe, Gpu, ProvideProbe
from hipbuild.checks.result import Check, failures
from hipbuild.checks.rocblas import rocblas_gaps, uses_rocblas
from hipbuild.checks.subject import Build, Subject, open_subject
from hipbuild.checks.suite import Suite, check_contents, run_gpu_checks
from hipbuild.checks.torch_fit import passed_over_by_loader

__all__ = [
    "Build",
    "BuiltProbe",
    "Check",
    "Consumer",
    "Gpu",
    "GpuChecks",
    "ProvideProbe",
    "Subject",
    "Suite",
    "check_contents",
    "failures",
    "find_consumer",
    "gpu_check_names",
    "gpu_status",
    "open_subject",
    "passed_over_by_loader",
    "rocblas_gaps",
    "run_gpu_checks",
    "unproven",
    "uses_rocblas",
]
