"""Stub out the large ROCm libraries that an artifact depends on only indirectly.

These libraries are not downloaded into the managed ROCm just to check that an artifact loads,
because loading never calls them. The artifact's own symbols resolve to the real libraries that it
links, whose imports are all weak. So the dynamic loader accepts an empty library as a substitute.
"""

import tempfile
from dataclasses import replace
from pathlib import Path

from hipbuild.base import events
from hipbuild.base.errors import MissingError
from hipbuild.gpu.binaries.elf import read_linkage
from hipbuild.gpu.binaries.needs import Needs, belongs_to, stem_of
from hipbuild.rocm.runtime.model import Runtime, RuntimeEnvironment
from hipbuild.rocm.toolchain.candidate import Candidate

# Since glibc 2.34, libdl contains no code.
_EMPTY_LIBRARY = "libdl.so.2"


def components_for(needs: Needs, toolchain: Candidate) -> list[str]:
    """Return the toolchain components that provide the libraries that an artifact links."""
    # libMIOpen.so belongs to miopen, and libroctx64.so to roctx.
    names = (stem_of(library).lower().removesuffix("64") for library in needs.of("rocm"))
    return [name for name in names if not toolchain.unavailable_components([name])]


def with_stubs(environment: RuntimeEnvironment, needs: Needs, temp_dir: Path) -> RuntimeEnvironment:
    """Return `environment` with empty libraries in place of missing indirect dependencies.

    This applies only to the managed ROCm. The empty libraries are created under `temp_dir`.
    """
    runtime = environment.loads_under
    left_out = _needed_only_indirectly(runtime, needs) if runtime else []
    if not (runtime and runtime.private_loader and left_out):
        return environment
    stub_dir = Path(tempfile.mkdtemp(dir=temp_dir))
    for soname in left_out:
        (stub_dir / soname).symlink_to(runtime.private_loader.with_name(_EMPTY_LIBRARY))
    stems = tuple(map(stem_of, left_out))
    return replace(environment, loads_under=replace(runtime, left_out=stems, stub_dir=stub_dir))


def install_full_runtime(environment: RuntimeEnvironment, needs: Needs) -> RuntimeEnvironment:
    """Install all the ROCm libraries that an artifact needs to run on a GPU.

    Return `environment` without its empty stub libraries. If the installation fails, warn and
    return `environment` unchanged.
    """
    runtime = environment.loads_under
    if not (runtime and runtime.provider):
        return environment
    try:
        runtime.provider.provide(components_for(needs, runtime.provider), runtime=True)
    except MissingError as error:
        events.warn(f"{runtime} is incomplete: {error.message}; {error.hint}")
        return environment
    return replace(environment, loads_under=replace(runtime, left_out=(), stub_dir=None))


def _needed_only_indirectly(runtime: Runtime, needs: Needs) -> list[str]:
    if not runtime.private_loader:
        return []
    direct = filter(None, map(runtime.locate, needs.of("rocm")))
    linkages = filter(None, map(read_linkage, direct))
    indirect = {name for linkage in linkages for name in linkage.needed if belongs_to("rocm", name)}
    return runtime.missing(sorted(indirect - set(needs.libraries)))
