"""Are the user's glibc, libstdc++ and ROCm what the artifact needs?"""

from pathlib import Path

from packaging.version import Version

from hipbuild.base.wording import listed
from hipbuild.checks.artifact import Reading
from hipbuild.checks.loading.context import Loading
from hipbuild.checks.machine import Machine
from hipbuild.checks.result import Check, verdict
from hipbuild.gpu.binaries.elf import read_linkage
from hipbuild.gpu.binaries.needs import highest_version
from hipbuild.gpu.targets.target import names_of
from hipbuild.rocm.runtime.rccl import rccl_gap
from hipbuild.rocm.runtime.rocblas import rocblas_gaps, rocblas_processors, uses_rocblas
from hipbuild.rocm.toolchain.host import glibc_version


def check_max_glibc(reading: Reading) -> Check | None:
    """Check that the artifact needs no newer glibc than the setting `max-glibc` allows."""
    needs, limit = reading.artifact.needs, reading.max_glibc
    if not (limit and needs.glibc):
        return None
    too_new = Version(needs.glibc) > Version(limit)
    detail = f"it needs glibc {needs.glibc}, and the setting max-glibc is {limit}"
    return Check("max-glibc", "failed" if too_new else "passed", detail)


def check_host(loading: Loading) -> Check | None:
    """Check that this machine's glibc, and the libstdc++ that its Python loads, are new enough."""
    artifact, machine = loading.artifact, loading.machine
    needed = [name for b in artifact.in_use if b.linkage for name in b.linkage.symbol_versions]
    floors = {name: highest_version(name, needed) for name in ("GLIBCXX", "CXXABI")}
    own = _libstdcxx_versions(machine) if any(floors.values()) else ()
    present = {name: highest_version(name, own) for name in floors}
    present["glibc"] = glibc_version()
    faults, met = [], []
    for name, floor in {"glibc": artifact.needs.glibc, **floors}.items():
        if floor and Version(floor) > Version(present[name] or "0"):
            faults.append(f"it needs {name} {floor}, and here is {present[name] or 'none'}")
        elif floor:
            met.append(f"{name} {floor}")
    return verdict("host", faults, f"this machine meets {listed(met)}") if faults or met else None


def _libstdcxx_versions(machine: Machine) -> tuple[str, ...]:
    ran = machine.run(machine.script("find_libstdcxx.py"))
    linkage = read_linkage(Path(ran.stdout.splitlines()[-1])) if ran.status == "passed" else None
    return linkage.own_versions if linkage else ()


def check_rocm(loading: Loading) -> Check | None:
    """Check that the ROCm that will load the artifact has the libraries that it needs."""
    wanted, rocm = loading.artifact.needs.of("rocm"), loading.environment.rocm
    if not wanted:
        return None
    if not rocm:
        return Check("rocm", "not-run", f"neither torch nor this machine has {listed(wanted)}")
    faults = [f"{rocm} lacks {name}" for name in rocm.lacks(wanted)]
    return verdict("rocm", faults, f"{rocm} has {listed(wanted)}")


def check_rocblas(loading: Loading) -> Check | None:
    """Check that rocBLAS has kernels for each target, if the artifact uses rocBLAS.

    A build also warns of this before it compiles, and names a sibling target if one would do.
    """
    if not uses_rocblas(loading.artifact.needs.libraries):
        return None
    runtime = loading.environment.rocm or loading.environment.loads_under
    targets = loading.asked or loading.artifact.targets
    if not (runtime and targets and rocblas_processors(runtime)):
        return Check("rocblas", "not-run", "no rocBLAS with a list of its kernels is at hand")
    gaps = "; ".join(rocblas_gaps(runtime, targets))
    detail = gaps or f"the rocBLAS of {runtime} has kernels for {names_of(targets)}"
    if not runtime.is_users:
        return Check("rocblas", "not-run", f"the ROCm that will run it is not known; {detail}")
    return Check("rocblas", "failed" if gaps else "passed", detail)


def check_rccl(loading: Loading) -> Check | None:
    """Warn if the artifact uses RCCL, and RCCL has no code for one of its targets."""
    runtime = loading.environment.rocm or loading.environment.loads_under
    targets = loading.asked or loading.artifact.targets
    gap = rccl_gap(loading.artifact.needs, runtime, targets) if runtime else None
    return Check("rccl", "failed", gap) if gap else None


def check_openmp(loading: Loading) -> Check | None:
    """Warn if the artifact loads only because the managed ROCm supplies Debian's `libomp.so.5`.

    AMD's ROCm names its OpenMP runtime `libomp.so`.
    """
    runtime = loading.environment.loads_under
    if runtime and runtime.private_loader and "libomp.so.5" in loading.artifact.needs.libraries:
        return Check("openmp", "failed", "it needs libomp.so.5, which AMD's ROCm does not include")
    return None
