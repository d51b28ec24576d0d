"""Has rocBLAS kernels for a target? Without them, its first call ends the process."""

import os
import re
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path

from hipbuild.gfx.compatibility import members_of, sibling_of
from hipbuild.gfx.target import Target
from hipbuild.runtime.model import Runtime

ROCBLAS = "librocblas.so"

_USERS = re.compile(r"(lib)?(rocblas|hipblas|rocsolver|hipsolver)(\.so.*)?")
_KERNEL_FOLDERS = ("rocblas/library", "rocblas/*/library", "library", "../rocblas/library")


def uses_rocblas(libraries_or_components: Iterable[str]) -> bool:
    return any(map(_USERS.fullmatch, libraries_or_components))


def rocblas_processors(runtime: Runtime) -> set[str]:
    """Empty where there is no rocBLAS, or where its kernels are not found."""
    if not (library := runtime.find(ROCBLAS)):
        return set()
    beside = library.resolve().parent
    folders = [folder for pattern in _KERNEL_FOLDERS for folder in beside.glob(pattern)]
    if moved := os.environ.get("ROCBLAS_TENSILE_LIBPATH"):
        folders = [Path(moved)]
    names = (path.name for folder in folders for path in folder.rglob("TensileLibrary_*"))
    catalogs = (re.match(r"TensileLibrary_(?:lazy_)?(gfx\w+)", name) for name in names)
    return {catalog[1] for catalog in catalogs if catalog}


def rocblas_gaps(runtime: Runtime, targets: Collection[Target]) -> Iterator[str]:
    served = rocblas_processors(runtime)
    for target in sorted(targets):
        if served and served.isdisjoint(members_of(target)):
            sibling = sibling_of(target)
            cure = (
                f"build with --arch {sibling.target}, and run that with {sibling.setting}"
                if sibling and sibling.target.processor in served
                else "it needs a ROCm whose rocBLAS has them"
            )
            yield f"the rocBLAS of {runtime} has no kernels for {target}: {cure}"
