"""Check that glibc, libstdc++ and ROCm meet the artifact's requirements."""

from pathlib import Path

from packaging.version import Version

from hipbuild.base.wording import format_list
from hipbuild.checks.artifact import Reading
from hipbuild.checks.loading.context import Loading
from hipbuild.checks.machine import Machine
from hipbuild.checks.result import Check, verdict
from hipbuild.gpu.binaries.elf import read_linkage
from hipbuild.gpu.binaries.needs import highest_version
from hipbuild.gpu.targets.target import format_targets
from hipbuild.rocm.runtime.rccl import rccl_gap
from hipbuild.rocm.runtime.rocblas import rocblas_gaps, rocblas_processors, uses_rocblas
from hipbuild.rocm.toolchain.host import glibc_version


def check_max_glibc(reading: Reading) -> Check | None:
    """Check that the artifact does not require a glibc newer than the `max-glibc` setting."""
    needs, limit = reading.artifact.needs, reading.max_glibc
    if not (limit and needs.glibc):
        return None
    too_new = Version(needs.glibc) > Version(limit)
    detail = f"requires glibc {needs.glibc}; max-glibc is {limit}"
    return Check("max-glibc", "failed" if too_new else "passed", detail)


def check_host(loading: Loading) -> Check | None:
    """Check that this machine's glibc, and the libstdc++ that its Python loads, are new enough."""
    artifact, machine = loading.artifact, loading.machine
    needed = [name for b in artifact.in_use if b.linkage for name in b.linkage.symbol_versions]
    minimums = {name: highest_version(name, needed) for name in ("GLIBCXX", "CXXABI")}
    provided = _libstdcxx_versions(machine) if any(minimums.values()) else ()
    present = {name: highest_version(name, provided) for name in minimums}
    present["glibc"] = glibc_version()
    problems = []
    met = []
    for name, minimum in {"glibc": artifact.needs.glibc, **minimums}.items():
        if minimum and Version(minimum) > Version(present[name] or "0"):
            problems.append(f"requires {name} {minimum}, but found {present[name] or 'none'}")
        elif minimum:
            met.append(f"{name} {minimum}")
    if not (problems or met):
        return None
    return verdict("host", problems, f"this machine provides {format_list(met)}")


def _libstdcxx_versions(machine: Machine) -> tuple[str, ...]:
    process = machine.run(machine.script("find_libstdcxx.py"))
    if process.status != "passed":
        return ()
    linkage = read_linkage(Path(process.stdout.splitlines()[-1]))
    return linkage.own_versions if linkage else ()


def check_rocm(loading: Loading) -> Check | None:
    """Check that the ROCm that will load the artifact has the libraries that it needs."""
    required, rocm = loading.artifact.needs.of("rocm"), loading.environment.rocm
    if not required:
        return None
    if not rocm:
        return Check(
            "rocm", "not-run", f"neither torch nor this machine has {format_list(required)}"
        )
    problems = [f"{rocm} is missing {name}" for name in rocm.missing(required)]
    return verdict("rocm", problems, f"{rocm} has {format_list(required)}")


def check_rocblas(loading: Loading) -> Check | None:
    """Check that rocBLAS has kernels for each target, if the artifact uses rocBLAS.

    A build also warns about this before compiling, and suggests a sibling target that would work.
    """
    if not uses_rocblas(loading.artifact.needs.libraries):
        return None
    runtime = loading.environment.rocm or loading.environment.loads_under
    targets = loading.requested_gpus or loading.artifact.targets
    if not (runtime and targets and rocblas_processors(runtime)):
        return Check("rocblas", "not-run", "rocBLAS or its kernel library was not found")
    gaps = "; ".join(rocblas_gaps(runtime, targets))
    detail = gaps or f"the rocBLAS of {runtime} has kernels for {format_targets(targets)}"
    if not runtime.is_users:
        return Check("rocblas", "not-run", f"the user's ROCm is unknown; {detail}")
    return Check("rocblas", "failed" if gaps else "passed", detail)


def check_rccl(loading: Loading) -> Check | None:
    """Warn if the artifact uses RCCL, and RCCL has no code for one of its targets."""
    runtime = loading.environment.rocm or loading.environment.loads_under
    targets = loading.requested_gpus or loading.artifact.targets
    gap = rccl_gap(loading.artifact.needs, runtime, targets) if runtime else None
    return Check("rccl", "failed", gap) if gap else None


def check_openmp(loading: Loading) -> Check | None:
    """Warn if the artifact loads only because the managed ROCm supplies Debian's `libomp.so.5`.

    AMD's ROCm names its OpenMP runtime `libomp.so`.
    """
    runtime = loading.environment.loads_under
    if runtime and runtime.private_loader and "libomp.so.5" in loading.artifact.needs.libraries:
        return Check("openmp", "failed", "requires libomp.so.5, which AMD's ROCm does not include")
    return None
