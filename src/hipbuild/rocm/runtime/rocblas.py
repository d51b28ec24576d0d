"""Check that rocBLAS has kernels for a target. Without them, its first call aborts the process."""

import os
import re
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path

from hipbuild.gpu.targets.compatibility import Sibling, members_of, sibling_of
from hipbuild.gpu.targets.target import Target
from hipbuild.rocm.runtime.model import Runtime

ROCBLAS = "librocblas.so"

_ROCBLAS_USERS = re.compile(r"(lib)?(rocblas|hipblas|rocsolver|hipsolver)(\.so.*)?")
_KERNEL_DIRECTORIES = ("rocblas/library", "rocblas/*/library", "library", "../rocblas/library")


def uses_rocblas(libraries_or_components: Iterable[str]) -> bool:
    """Return whether any of these sonames or ROCm component names is rocBLAS or depends on it."""
    return any(map(_ROCBLAS_USERS.fullmatch, libraries_or_components))


def rocblas_processors(runtime: Runtime) -> set[str]:
    """Return the GPU architectures that rocBLAS has kernels for, or an empty set if unknown."""
    library = runtime.find(ROCBLAS)
    if not library:
        return set()
    parent = library.resolve().parent
    directories = [path for pattern in _KERNEL_DIRECTORIES for path in parent.glob(pattern)]
    if override := os.environ.get("ROCBLAS_TENSILE_LIBPATH"):
        directories = [Path(override)]
    names = (path.name for root in directories for path in root.rglob("TensileLibrary_*"))
    catalogs = (re.match(r"TensileLibrary_(?:lazy_)?(gfx\w+)", name) for name in names)
    return {catalog[1] for catalog in catalogs if catalog}


def unsupported_targets(
    runtime: Runtime, gpus: Iterable[Target]
) -> Iterator[tuple[Target, Sibling | None]]:
    """Yield (GPU, substitute) for each of `gpus` that the runtime's rocBLAS has no kernels for.

    The substitute is a supported architecture whose code the GPU can run with
    HSA_OVERRIDE_GFX_VERSION, or None.
    """
    supported = rocblas_processors(runtime)
    for target in gpus:
        if supported and supported.isdisjoint(members_of(target)):
            sibling = sibling_of(target)
            yield target, sibling if sibling and sibling.target.processor in supported else None


def rocblas_gaps(runtime: Runtime, targets: Collection[Target]) -> Iterator[str]:
    """Yield a message with a hint for each target that rocBLAS has no kernels for."""
    for target, sibling in unsupported_targets(runtime, sorted(targets)):
        hint = "use a ROCm whose rocBLAS supports it"
        if sibling:
            hint = f"build with --arch {sibling.target}, and run with {sibling.setting}"
        yield f"the rocBLAS of {runtime} has no kernels for {target}: {hint}"
