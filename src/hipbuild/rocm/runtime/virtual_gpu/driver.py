"""Compile the library that emulates AMD's GPU kernel driver, and start programs with it."""

import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path

from hipbuild.gpu.targets.target import Target
from hipbuild.rocm.runtime.c_library import compile_library
from hipbuild.rocm.runtime.model import SEARCH_VARIABLE, Runtime
from hipbuild.rocm.runtime.virtual_gpu.topology import write_topology

_FLAGS = "-std=gnu11 -D_GNU_SOURCE -pthread -ldl"
# These variables select real GPUs, and would hide the virtual ones.
VISIBILITY_VARIABLES = (
    "CUDA_VISIBLE_DEVICES",
    "GPU_DEVICE_ORDINAL",
    "HIP_VISIBLE_DEVICES",
    "ROCR_VISIBLE_DEVICES",
)


def provide_driver(cache_dir: Path, host_compiler: str | None, temp_dir: Path) -> Path:
    """Return the path of the library that emulates the GPU driver, compiling it if not cached."""
    names = filter(None, (host_compiler, "cc", "gcc", "clang", "g++"))
    compiler = next(filter(None, map(shutil.which, names)), "gcc")
    return compile_library("virtual-gpu", compiler, _FLAGS, cache_dir, temp_dir)


def launch_on(
    gpus: Sequence[Target],
    runtime: Runtime,
    driver: Path,
    directory: Path,
    inherited: Mapping[str, str],
    needed: Sequence[str] = (),
) -> tuple[list[str], dict[str, str]]:
    """Return the command prefix and environment variables that run a program on virtual `gpus`.

    `driver` is the library from `provide_driver`. A sysfs-style description of the GPUs is written
    to `directory`, which must exist until the program exits.
    """
    write_topology(directory, gpus)
    rocm_dirs = (
        [] if runtime.private_loader or runtime.is_found_unaided else list(runtime.directories)
    )
    loader, variables = runtime.launch(inherited, needed, [driver.parent, *rocm_dirs])
    # Preload the driver by file name, because LD_PRELOAD splits paths at spaces.
    preloaded = [driver.name, variables.get("LD_PRELOAD") or inherited.get("LD_PRELOAD")]
    search_path = [str(driver.parent), inherited.get(SEARCH_VARIABLE)]
    variables.setdefault(SEARCH_VARIABLE, ":".join(filter(None, search_path)))
    return loader, variables | {
        "LD_PRELOAD": " ".join(filter(None, preloaded)),
        "VIRTUAL_GPU_TOPOLOGY": str(directory),
        "VIRTUAL_GPU_COUNT": str(len(gpus)),
        "HSA_XNACK": "1" if any(("xnack", True) in gpu.features for gpu in gpus) else "0",
        # The driver has no copy engines and no images.
        "HSA_ENABLE_SDMA": "0",
        "HSA_DISABLE_IMAGE": "1",
    }
