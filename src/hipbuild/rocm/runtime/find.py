"""The places that a runtime can come from: torch, the machine, a node or a toolchain."""

import os
import re
import shutil
from collections.abc import Sequence
from pathlib import Path

from hipbuild.base import process
from hipbuild.base.errors import MissingError
from hipbuild.gpu.binaries.elf import read_linkage
from hipbuild.gpu.binaries.window import MalformedError
from hipbuild.rocm.runtime.model import SEARCH_VARIABLE, Runtime
from hipbuild.rocm.toolchain.candidate import Candidate
from hipbuild.rocm.toolchain.layouts import newest_first, read_toolchain
from hipbuild.rocm.torch.installed import Torch

_HIP_LIBRARIES = [f"{name}/libamdhip64.so*" for name in ("lib", "lib64", "lib/*-linux-gnu", ".")]


def machine_runtime(runtime_paths: Sequence[str]) -> Runtime | None:
    """Return the ROCm that the loader finds by itself, if there is one."""
    named = (*os.environ.get(SEARCH_VARIABLE, "").split(":"), *runtime_paths)
    folders = [Path(folder) for folder in named if folder.startswith("/")] + _cached_folders()
    runtime = Runtime(
        title="this machine's ROCm",
        folders=tuple(dict.fromkeys(folders)),
        is_users=True,
        is_found_unaided=True,
    )
    return runtime if runtime.hip_library else None


def _cached_folders() -> list[Path]:
    ldconfig = shutil.which("ldconfig", path="/sbin:/usr/sbin:/usr/bin")
    listing = process.run([ldconfig, "-p"]).stdout if ldconfig else ""
    return [Path(folder) for folder in re.findall(r"=> (.*)/lib(?:amd|hip|roc)[^/\n]*", listing)]


def torch_runtime(torch: Torch | None) -> Runtime | None:
    """Return the ROCm that came with a torch, if any did."""
    if not (torch and torch.hip):
        return None
    title = f"the ROCm of torch {torch.version}"
    runtime = Runtime(title=title, folders=torch.rocm_folders, is_users=True)
    return runtime if runtime.hip_library else None


def linked_runtime(torch: Torch | None) -> Runtime | None:
    """Return the ROCm that a torch from Spack or a module system is linked with."""
    try:
        linkage = read_linkage(torch.library_folder / "libtorch_hip.so") if torch else None
    except (OSError, MalformedError):
        return None
    directories = tuple(map(Path, linkage.search_path)) if linkage else ()
    runtime = Runtime(title="torch's ROCm", folders=directories, is_users=True)
    return runtime if runtime.hip_library else None


def bare_runtime(rocm: str | None) -> Runtime | None:
    """Return the ROCm in the directory that `--rocm` specifies, if it is only a runtime."""
    root = Path(rocm or "").absolute()
    library = next(newest_first(root, _HIP_LIBRARIES), None) if rocm else None
    if not library:
        return None
    try:
        read_toolchain(root)
    except MissingError:
        return Runtime(title=f"the ROCm in {root}", folders=(library.parent,), is_users=True)
    return None


def toolchain_runtime(candidate: Candidate, *, is_users: bool = False) -> Runtime | None:
    """Return a toolchain's libraries, or None unless it is ready. This downloads nothing."""
    if candidate.state != "ready":
        return None
    toolchain = candidate.provide(())
    if toolchain.private_dir:
        title = f"the managed ROCm {candidate.rocm} (private loader)"
        is_users = False
    else:
        title = f"ROCm {candidate.rocm}"
    others = (folder for prefix in toolchain.prefixes[1:] for folder in prefix.glob("lib*/"))
    folders = (toolchain.library_dir, *others)
    return Runtime(
        title=title, folders=folders, is_users=is_users, toolchain=toolchain, provider=candidate
    )


def node_runtime(hip_library: Path) -> Runtime:
    """Return the ROCm that the node behind a runner has found its HIP in."""
    return Runtime(
        title="the node's ROCm",
        folders=(hip_library.parent,),
        is_users=True,
        is_found_unaided=True,
        library_elsewhere=hip_library,
    )
