"""The large libraries that the managed ROCm leaves out, since only its own libraries call them.

Loading an artifact calls none of them. Its own symbols are bound to the real libraries that it
names, whose imports are all weak. So the loader is content with an empty library in their place.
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

# Since glibc 2.34 it has no code of its own.
_EMPTY_LIBRARY = "libdl.so.2"


def components_for(needs: Needs, toolchain: Candidate) -> list[str]:
    """Return the components that have the libraries which an artifact names."""
    # libMIOpen.so belongs to miopen, and libroctx64.so to roctx.
    names = (stem_of(library).lower().removesuffix("64") for library in needs.of("rocm"))
    return [name for name in names if not toolchain.lacks([name])]


def with_stand_ins(
    environment: RuntimeEnvironment, needs: Needs, scratch: Path
) -> RuntimeEnvironment:
    """Return the environment with an empty library for each one that is left out."""
    runtime = environment.loads_under
    left_out = _needed_only_indirectly(runtime, needs) if runtime else []
    if not (runtime and runtime.private_loader and left_out):
        return environment
    folder = Path(tempfile.mkdtemp(dir=scratch))
    for soname in left_out:
        (folder / soname).symlink_to(runtime.private_loader.with_name(_EMPTY_LIBRARY))
    stems = tuple(map(stem_of, left_out))
    return replace(environment, loads_under=replace(runtime, left_out=stems, stand_ins=folder))


def completed(environment: RuntimeEnvironment, needs: Needs) -> RuntimeEnvironment:
    """Get all that running the artifact takes. If that fails, warn and return `environment`."""
    runtime = environment.loads_under
    if not (runtime and runtime.provider):
        return environment
    try:
        runtime.provider.provide(components_for(needs, runtime.provider), runtime=True)
    except MissingError as error:
        events.warn(f"{runtime} is not whole: {error.message}; {error.hint}")
        return environment
    return replace(environment, loads_under=replace(runtime, left_out=(), stand_ins=None))


def _needed_only_indirectly(runtime: Runtime, needs: Needs) -> list[str]:
    if not runtime.private_loader:
        return []
    direct = filter(None, map(runtime.locate, needs.of("rocm")))
    linkages = filter(None, map(read_linkage, direct))
    below = {name for linkage in linkages for name in linkage.needed if belongs_to("rocm", name)}
    return runtime.lacks(sorted(below - set(needs.libraries)))
