"""The ROCms that installed programs could run with: the machine's first, the managed one last."""

from collections.abc import Iterator

from hipbuild.binaries import Needs
from hipbuild.config import Settings
from hipbuild.toolchain import (
    Runtime,
    candidates_for,
    components_of,
    machine_runtime,
    toolchain_runtime,
)


def runtimes_at_hand(needs: Needs, settings: Settings) -> Iterator[Runtime]:
    """Those that have its libraries, and cost no download."""
    toolchains = (toolchain_runtime(each) for each in candidates_for(settings, None))
    machine = None if settings.rocm else machine_runtime(settings.runtime_paths)
    for runtime in filter(None, (machine, *toolchains)):
        if not runtime.lacks(needs.of("rocm")):
            yield runtime


def downloaded_runtime(needs: Needs, settings: Settings) -> Runtime | None:
    for candidate in candidates_for(settings, None):
        if candidate.origin == "managed" and needs.hip_majors <= {candidate.hip.major}:
            candidate.provide(components_of(needs.of("rocm"), candidate), runtime=True)
            return toolchain_runtime(candidate)
    return None
