"""Keep a build step from the network and from other ROCms, by whatever the kernel allows."""

import functools
import json
import os
from collections.abc import Mapping
from pathlib import Path

from hipbuild.base import events, process
from hipbuild.builder.steps.workspace import Workspace
from hipbuild.rocm.interpreter import bare_python
from hipbuild.rocm.toolchain.model import Toolchain

_USUAL_ROCM = Path("/opt/rocm")


def isolating(mounts_file: Path, *, cut_network: bool) -> list[str]:
    """Return the arguments that start a command with these mounts, and perhaps with no network."""
    mode = _mode_without_network() if cut_network else None
    return _prefix(mode or "network", mounts_file)


def can_cut_network() -> bool:
    """Return whether steps can run with no network, and report any limit of their isolation."""
    if limit := isolation_limit():
        events.note(limit)
    return bool(_mode_without_network())


def isolation_limit() -> str | None:
    """Describe how the isolation of steps falls short on this machine, if it does."""
    mode = _mode_without_network()
    if mode == "no-sockets":
        return (
            "this machine denies namespaces, as Ubuntu 24.04 and Docker do by default, so steps "
            f"have no loopback, and {_USUAL_ROCM} is not linked to their ROCm"
        )
    if mode is None and has_network():
        return "this machine allows neither namespaces nor seccomp, so steps have the network"
    return None


def has_network() -> bool:
    """Tell whether this machine has more than loopback, which a container may not."""
    try:
        lines = Path("/proc/self/net/dev").read_text().splitlines()[2:]
    except OSError:
        return True
    return [line.partition(":")[0].strip() for line in lines] != ["lo"]


def arrange_mounts(
    workspace: Workspace,
    toolchain: Toolchain,
    stand_ins: Mapping[Path, Path],
    *,
    imports_torch: bool = False,
) -> list[str]:
    """Have /opt/rocm lead to the toolchain, and each shim cover its file, where that is allowed.

    Otherwise another ROCm at /opt/rocm is made unreadable. If that fails too, return its names.
    """
    usual = (_USUAL_ROCM, _USUAL_ROCM.resolve())
    is_there = any(root.is_relative_to(place) for root in toolchain.roots for place in usual)
    links = {} if is_there else {str(_USUAL_ROCM): str(toolchain.root)}
    if not (links or stand_ins):
        return []
    covered = {str(path): str(stand_in) for path, stand_in in stand_ins.items()}
    if _try_mounts(workspace, {"files": covered, "links": links}):
        return []
    if not (links and _USUAL_ROCM.exists()):
        return []
    other = _USUAL_ROCM.resolve()
    # The step imports torch, which may load its libraries from there.
    libraries = [str(path.resolve()) for path in other.glob("lib*/*.so*")] if imports_torch else []
    if _try_mounts(workspace, {"unreadable": str(other), "readable": libraries}):
        events.note(
            f"{_USUAL_ROCM} is not the chosen ROCm, so the build is denied access to it; "
            f"to build with it, pass --rocm {_USUAL_ROCM}"
        )
        return []
    events.warn(
        f"this machine allows neither a private mount nor Landlock, so {_USUAL_ROCM} stays another "
        f"ROCm than the chosen one; to use only that, pass --rocm {_USUAL_ROCM}"
    )
    return [f"{place}/" for place in usual]


def _try_mounts(workspace: Workspace, mounts: Mapping[str, object]) -> bool:
    """Write the workspace's mounts file, and keep it if a command can start with it."""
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
