"""Check that the loader finds everything that an installed extension needs."""

from dataclasses import replace
from pathlib import Path

from hipbuild.base.wording import listed
from hipbuild.checks.loading.context import Loading
from hipbuild.checks.loading.libraries import ask_loader
from hipbuild.gpu.binaries.elf import read_linkage
from hipbuild.gpu.binaries.window import MalformedError
from hipbuild.rocm.runtime.model import Runtime
from hipbuild.rocm.torch.installed import Torch
from hipbuild.tools.doctor.finding import Finding


def import_finding(name: str, package: str, loading: Loading, rebuild: str) -> Finding | None:
    """Return a failure if the package cannot be imported for lack of a library or a symbol.

    The loader sees only the ROCm that the user's program would see, and not one of hipbuild's.
    """
    environment, wheel = loading.environment, loading.artifact.wheel
    runtime = environment.rocm or _rocm_in_runpath_of(environment.python.torch)
    if wheel and any(requirement.name == "rocm" for requirement in wheel.requirements):
        runtime = environment.loads_under  # Such a package loads AMD's ROCm wheels by itself.
    found = ask_loader(replace(loading, environment=replace(environment, loads_under=runtime)))
    problems = list(dict.fromkeys(found.absent or found.own or found.below)) if found else []
    if not problems:
        return None
    detail = f"{package} cannot be imported: {listed(problems, '; ')}"
    needed = loading.artifact.needs.of("rocm")
    if not runtime and any(library in detail for library in needed):
        fix = 'export LD_LIBRARY_PATH="/opt/rocm/lib${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}"'
        return Finding(name, "failed", detail, f"{fix}  # install ROCm or load its module first")
    return Finding(name, "failed", detail, rebuild)


def _rocm_in_runpath_of(torch: Torch | None) -> Runtime | None:
    """Return the ROCm that a torch from Spack or a module system is linked with."""
    try:
        linkage = read_linkage(torch.library_folder / "libtorch_hip.so") if torch else None
    except (OSError, MalformedError):
        return None
    directories = tuple(map(Path, linkage.search_path)) if linkage else ()
    runtime = Runtime(title="torch's ROCm", folders=directories, is_users=True)
    return runtime if runtime.hip_library else None
