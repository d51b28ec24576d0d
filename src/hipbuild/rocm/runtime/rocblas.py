"""Has rocBLAS kernels for a target? Without them, its first call ends the process."""

import os
import re
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path

from hipbuild.gpu.targets.compatibility import Sibling, members_of, sibling_of
from hipbuild.gpu.targets.target import Target
from hipbuild.rocm.runtime.model import Runtime

ROCBLAS = "librocblas.so"

_USERS = re.compile(r"(lib)?(rocblas|hipblas|rocsolver|hipsolver)(\.so.*)?")
_KERNEL_FOLDERS = ("rocblas/library", "rocblas/*/library", "library", "../rocblas/library")


def uses_rocblas(libraries_or_components: Iterable[str]) -> bool:
    """Return whether any of these is rocBLAS, or calls it."""
    return any(map(_USERS.fullmatch, libraries_or_components))


def rocblas_processors(runtime: Runtime) -> set[str]:
    """Return the processors that rocBLAS has kernels for; none if those are not found."""
    library = runtime.find(ROCBLAS)
    if not library:
        return set()
    beside = library.resolve().parent
    folders = [folder for pattern in _KERNEL_FOLDERS for folder in beside.glob(pattern)]
    if moved := os.environ.get("ROCBLAS_TENSILE_LIBPATH"):
        folders = [Path(moved)]
    names = (path.name for folder in folders for path in folder.rglob("TensileLibrary_*"))
    catalogs = (re.match(r"TensileLibrary_(?:lazy_)?(gfx\w+)", name) for name in names)
    return {catalog[1] for catalog in catalogs if catalog}


def unserved(runtime: Runtime, gpus: Iterable[Target]) -> Iterator[tuple[Target, Sibling | None]]:
    """Yield each target that rocBLAS has no kernels for, with its sibling if that has them."""
    served = rocblas_processors(runtime)
    for target in gpus:
        if served and served.isdisjoint(members_of(target)):
            sibling = sibling_of(target)
            yield target, sibling if sibling and sibling.target.processor in served else None


def rocblas_gaps(runtime: Runtime, targets: Collection[Target]) -> Iterator[str]:
    """Yield a message, with its cure, for each target that rocBLAS has no kernels for."""
    for target, sibling in unserved(runtime, sorted(targets)):
        cure = "it needs a ROCm whose rocBLAS has them"
        if sibling:
            cure = f"build with --arch {sibling.target}, and run that with {sibling.setting}"
        yield f"the rocBLAS of {runtime} has no kernels for {target}: {cure}"
