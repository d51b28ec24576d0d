"""Compile the stand-in for the kernel driver, and start programs with it."""

import platform
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path

from hipbuild.base import files, process
from hipbuild.base.errors import MissingError
from hipbuild.base.records import digest_of
from hipbuild.gpu.targets.target import Target
from hipbuild.recipe.lookup import built_in_dir
from hipbuild.rocm.runtime.model import SEARCH_VARIABLE, Runtime
from hipbuild.rocm.runtime.virtual_gpu.topology import write_topology
from hipbuild.rocm.toolchain.host import glibc_version

_FLAGS = "-std=gnu11 -D_GNU_SOURCE -O2 -Wall -Wextra -shared -fPIC -pthread -fvisibility=hidden"
_LIBRARY = "libhipbuild-virtual-gpu.so"
# These choose among the machine's real GPUs, and would hide the virtual ones.
OF_REAL_GPUS = (
    "CUDA_VISIBLE_DEVICES",
    "GPU_DEVICE_ORDINAL",
    "HIP_VISIBLE_DEVICES",
    "ROCR_VISIBLE_DEVICES",
)


def provide_driver(cache_dir: Path, host_compiler: str | None, scratch: Path) -> Path:
    """Return the driver's library. It is compiled once, or each time if the cache is read-only."""
    folder = built_in_dir().with_name("csrc") / "virtual_gpu"
    sources = [files.sha256_of(path) for path in sorted(folder.glob("*.[ch]"))]
    name = digest_of([sources, _FLAGS, platform.machine(), glibc_version()])[:16]
    store = cache_dir / "virtual-gpu"
    library = (store if files.is_writable(store) else scratch) / name / _LIBRARY
    if (store / name / _LIBRARY).exists():
        return store / name / _LIBRARY
    compiler = _c_compiler(host_compiler)
    with files.draft_of(library) as draft:
        result = process.run(
            [*compiler, *_FLAGS.split(), *sorted(folder.glob("*.c")), "-o", draft, "-ldl"]
        )
        if not result.ok:
            raise MissingError(
                "missing-compiler",
                f"{compiler[0]} cannot compile the virtual GPU",
                detail=result.stderr[-2000:],
                hint="install gcc and the C library's headers",
            )
        files.move_into_place(draft, library)
    return library


def _c_compiler(host_compiler: str | None) -> list[str]:
    for name in filter(None, (host_compiler, "cc", "gcc", "clang", "g++")):
        if program := shutil.which(name):
            return [program, "-x", "c"]
    message = "there is no C compiler to compile the virtual GPU with"
    raise MissingError("missing-compiler", message, hint="install gcc")


def launch_on(
    gpus: Sequence[Target],
    runtime: Runtime,
    driver: Path,
    folder: Path,
    inherited: Mapping[str, str],
    needed: Sequence[str] = (),
) -> tuple[list[str], dict[str, str]]:
    """Return the loader and the variables with which a program sees only `gpus`.

    `folder` is filled with their description, and must outlast the program.
    """
    write_topology(folder, gpus)
    own = [] if runtime.private_loader or runtime.is_found_unaided else list(runtime.folders)
    loader, variables = runtime.launch(inherited, needed, [driver.parent, *own])
    # The driver goes by its name, since LD_PRELOAD splits a path at its spaces.
    preloaded = [driver.name, variables.get("LD_PRELOAD") or inherited.get("LD_PRELOAD")]
    search_path = [str(driver.parent), inherited.get(SEARCH_VARIABLE)]
    variables.setdefault(SEARCH_VARIABLE, ":".join(filter(None, search_path)))
    return loader, variables | {
        "LD_PRELOAD": " ".join(filter(None, preloaded)),
        "VIRTUAL_GPU_TOPOLOGY": str(folder),
        "VIRTUAL_GPU_COUNT": str(len(gpus)),
        "HSA_XNACK": "1" if any(("xnack", True) in gpu.features for gpu in gpus) else "0",
        # The driver has no copy engines and no images.
        "HSA_ENABLE_SDMA": "0",
        "HSA_DISABLE_IMAGE": "1",
    }
