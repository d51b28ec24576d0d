"""Find ROCm runtimes: in torch, on this machine, on a GPU node, or in a toolchain."""

import os
import re
import shutil
from collections.abc import Sequence
from pathlib import Path

from hipbuild.base import process
from hipbuild.base.errors import MissingError
from hipbuild.gpu.binaries.byte_range import MalformedError
from hipbuild.gpu.binaries.elf import read_linkage
from hipbuild.rocm.runtime.model import SEARCH_VARIABLE, Runtime
from hipbuild.rocm.toolchain.candidate import Candidate
from hipbuild.rocm.toolchain.layouts import newest_first, read_toolchain
from hipbuild.rocm.torch.installed import Torch

_HIP_LIBRARIES = [f"{name}/libamdhip64.so*" for name in ("lib", "lib64", "lib/*-linux-gnu", ".")]


def machine_runtime(runtime_paths: Sequence[str]) -> Runtime | None:
    """Return the ROCm in LD_LIBRARY_PATH, `runtime_paths` or the loader's cache, if any."""
    configured = (*os.environ.get(SEARCH_VARIABLE, "").split(":"), *runtime_paths)
    directories = [Path(entry) for entry in configured if entry.startswith("/")]
    directories += _ldconfig_directories()
    runtime = Runtime(
        title="this machine's ROCm",
        directories=tuple(dict.fromkeys(directories)),
        is_users=True,
        is_found_unaided=True,
    )
    return runtime if runtime.hip_library else None


def _ldconfig_directories() -> list[Path]:
    ldconfig = shutil.which("ldconfig", path="/sbin:/usr/sbin:/usr/bin")
    listing = process.run([ldconfig, "-p"]).stdout if ldconfig else ""
    return [Path(path) for path in re.findall(r"=> (.*)/lib(?:amd|hip|roc)[^/\n]*", listing)]


def torch_runtime(torch: Torch | None) -> Runtime | None:
    """Return the ROCm that is bundled with torch, if any."""
    if not (torch and torch.hip):
        return None
    title = f"the ROCm of torch {torch.version}"
    runtime = Runtime(title=title, directories=torch.rocm_dirs, is_users=True)
    return runtime if runtime.hip_library else None


def linked_runtime(torch: Torch | None) -> Runtime | None:
    """Return the ROCm that a torch from Spack or a module system is linked with."""
    try:
        linkage = read_linkage(torch.library_dir / "libtorch_hip.so") if torch else None
    except (OSError, MalformedError):
        return None
    directories = tuple(map(Path, linkage.search_path)) if linkage else ()
    runtime = Runtime(title="torch's ROCm", directories=directories, is_users=True)
    return runtime if runtime.hip_library else None


def bare_runtime(rocm: str | None) -> Runtime | None:
    """Return the runtime in the `--rocm` directory, if it has ROCm's libraries but no compiler."""
    root = Path(rocm or "").absolute()
    library = next(newest_first(root, _HIP_LIBRARIES), None) if rocm else None
    if not library:
        return None
    try:
        read_toolchain(root)
    except MissingError:
        return Runtime(title=f"the ROCm in {root}", directories=(library.parent,), is_users=True)
    return None


def toolchain_runtime(candidate: Candidate, *, is_users: bool = False) -> Runtime | None:
    """Return a toolchain's libraries as a runtime, or None if the toolchain is not installed.

    Set `is_users` if the user will run the artifact with this ROCm. Nothing is downloaded.
    """
    if candidate.state != "ready":
        return None
    toolchain = candidate.provide(())
    if toolchain.private_dir:
        title = f"hipbuild's own ROCm {candidate.rocm}"
        is_users = False
    else:
        title = f"ROCm {candidate.rocm}"
    others = (path for prefix in toolchain.prefixes[1:] for path in prefix.glob("lib*/"))
    paths = (toolchain.library_dir, *others)
    return Runtime(
        title=title, directories=paths, is_users=is_users, toolchain=toolchain, provider=candidate
    )


def node_runtime(hip_library: Path) -> Runtime:
    """Return the ROCm runtime of a remote GPU node, given the path of libamdhip64 on that node."""
    return Runtime(
        title="the node's ROCm",
        directories=(hip_library.parent,),
        is_users=True,
        is_found_unaided=True,
        library_elsewhere=hip_library,
    )
