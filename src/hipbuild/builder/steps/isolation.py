"""Isolate a build step from the network and from other ROCms, as far as the kernel allows."""

import functools
import json
import os
from collections.abc import Mapping
from pathlib import Path

from hipbuild.base import events, process
from hipbuild.builder.steps.workspace import Workspace
from hipbuild.rocm.interpreter import bare_python
from hipbuild.rocm.toolchain.model import Toolchain

_DEFAULT_ROCM = Path("/opt/rocm")


def isolating(mounts_file: Path, *, cut_network: bool) -> list[str]:
    """Return a command prefix that runs a step with the mounts listed in `mounts_file`.

    With `cut_network`, the prefix also blocks the network, if this machine allows that.
    """
    mode = _mode_without_network() if cut_network else None
    return _prefix(mode or "network", mounts_file)


def can_cut_network() -> bool:
    """Return whether this machine can block a step's network access, and report any limitation."""
    if limit := isolation_limit():
        events.note(limit)
    return bool(_mode_without_network())


def isolation_limit() -> str | None:
    """Describe how this machine falls short of fully isolating build steps, or return None."""
    mode = _mode_without_network()
    if mode == "no-sockets":
        return (
            "this machine denies namespaces, as Ubuntu 24.04 and Docker do by default, so steps "
            f"have no loopback, and {_DEFAULT_ROCM} is not linked to their ROCm"
        )
    if mode is None and has_network():
        return "this machine allows neither namespaces nor seccomp, so steps have the network"
    return None


def has_network() -> bool:
    """Return whether this machine has a network interface other than loopback."""
    try:
        lines = Path("/proc/self/net/dev").read_text().splitlines()[2:]
    except OSError:
        return True
    return [line.partition(":")[0].strip() for line in lines] != ["lo"]


def arrange_mounts(
    workspace: Workspace,
    toolchain: Toolchain,
    shims: Mapping[Path, Path],
    *,
    imports_torch: bool = False,
) -> list[str]:
    """Make build steps see `toolchain` at /opt/rocm, and fake tools in place of real ones.

    `shims` maps each GPU detection tool to its replacement. If mounts are not permitted, a
    different ROCm at /opt/rocm is made unreadable with Landlock instead. If that also fails, this
    returns that ROCm's paths, so that the launcher can detect their use. Otherwise it returns [].
    """
    default_paths = (_DEFAULT_ROCM, _DEFAULT_ROCM.resolve())
    is_default = any(
        root.is_relative_to(path) for root in toolchain.roots for path in default_paths
    )
    links = {} if is_default else {str(_DEFAULT_ROCM): str(toolchain.root)}
    if not (links or shims):
        return []
    covered = {str(path): str(shim) for path, shim in shims.items()}
    if _try_mounts(workspace, {"files": covered, "links": links}):
        return []
    if not (links and _DEFAULT_ROCM.exists()):
        return []
    other = _DEFAULT_ROCM.resolve()
    # The step imports torch, which may load its libraries from there.
    libraries = [str(path.resolve()) for path in other.glob("lib*/*.so*")] if imports_torch else []
    if _try_mounts(workspace, {"unreadable": str(other), "readable": libraries}):
        events.note(
            f"{_DEFAULT_ROCM} is not the chosen ROCm, so the build is denied access to it; "
            f"to build with it, pass --rocm {_DEFAULT_ROCM}"
        )
        return []
    events.warn(
        f"failed to hide {_DEFAULT_ROCM}, which is not the chosen ROCm: this machine allows "
        f"neither a private mount nor Landlock; to build with it, pass --rocm {_DEFAULT_ROCM}"
    )
    return [f"{path}/" for path in default_paths]


def _try_mounts(workspace: Workspace, mounts: Mapping[str, object]) -> bool:
    """Test whether `mounts` can be set up here. If so, save them for the workspace's steps."""
    workspace.mounts_file.write_text(json.dumps(mounts))
    if _works(_prefix("network", workspace.mounts_file)):
        return True
    workspace.mounts_file.unlink()
    return False


@functools.cache
def _mode_without_network() -> str | None:
    modes = ("no-network", "no-sockets")
    return next((mode for mode in modes if _works(_prefix(mode, Path(os.devnull)))), None)


def _prefix(network_mode: str, mounts_file: Path) -> list[str]:
    program = Path(__file__).with_name("namespaces.py")
    return [*bare_python(), str(program), network_mode, str(mounts_file)]


def _works(prefix: list[str]) -> bool:
    try:
        return process.run([*prefix, "true"], env={"PATH": os.defpath}).ok
    except OSError:  # With user.max_user_namespaces=0, the kernel says "No space left on device".
        return False
