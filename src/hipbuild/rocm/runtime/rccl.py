"""Check that RCCL has device code for a target. It is built for fewer GPUs than HIP supports."""

from collections.abc import Iterable

from hipbuild.gpu.binaries.binary import targets_of_library
from hipbuild.gpu.binaries.bundle import SPIRV
from hipbuild.gpu.binaries.needs import Needs, stem_of
from hipbuild.gpu.targets.compatibility import may_run
from hipbuild.gpu.targets.target import Target, format_targets
from hipbuild.rocm.runtime.model import Runtime


def rccl_gap(needs: Needs, runtime: Runtime, targets: Iterable[Target]) -> str | None:
    """Return a message if RCCL is required but has no device code for some of `targets`."""
    library = runtime.find("librccl.so") if "rccl" in map(stem_of, needs.of("rocm")) else None
    available = targets_of_library(library) if library else set()
    if not available or SPIRV in available:
        return None
    missing = [target for target in targets if not any(may_run(code, target) for code in available)]
    return f"the RCCL of {runtime} has no code for {format_targets(missing)}" if missing else None
