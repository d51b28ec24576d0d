"""What a step's own namespaces give it, where the machine allows them: no network, and mounts."""

import functools
import json
import os
from collections.abc import Mapping
from pathlib import Path

from hipbuild.base import events, process
from hipbuild.interpreter import bare_python
from hipbuild.steps.workspace import Workspace
from hipbuild.toolchain.model import Toolchain

_USUAL_ROCM = Path("/opt/rocm")


def isolating(mounts_file: Path, *, cut_network: bool) -> list[str]:
    """Return the words that start a command with these mounts, and perhaps with no network."""
    program = Path(__file__).with_name("namespaces.py")
    network = "no-network" if cut_network else "network"
    return [*bare_python(), str(program), network, str(mounts_file)]


def can_cut_network() -> bool:
    """Tell whether steps can run with no network, and say so if they cannot."""
    if not _allows_a_namespace() and has_network():
        events.note("this machine allows no network namespace, so the build can reach the network")
    return _allows_a_namespace()


def has_network() -> bool:
    """Tell whether this machine has more than loopback, which a container may not."""
    try:
        lines = Path("/proc/self/net/dev").read_text().splitlines()[2:]
    except OSError:
        return True
    return [line.partition(":")[0].strip() for line in lines] != ["lo"]


def arrange_mounts(
    workspace: Workspace, toolchain: Toolchain, stand_ins: Mapping[Path, Path]
) -> list[str]:
    """Have /opt/rocm lead to the toolchain, and each stand-in cover its file, where allowed.

    Return the names of /opt/rocm if it remains another ROCm.
    """
    usual = (_USUAL_ROCM, _USUAL_ROCM.resolve())
    is_there = any(root.is_relative_to(place) for root in toolchain.roots for place in usual)
    links = {} if is_there else {str(_USUAL_ROCM): str(toolchain.root)}
    if not (links or stand_ins):
        return []
    covered = {str(path): str(stand_in) for path, stand_in in stand_ins.items()}
    workspace.mounts_file.write_text(json.dumps({"files": covered, "links": links}))
    if _works(isolating(workspace.mounts_file, cut_network=False)):
        return []
    workspace.mounts_file.unlink()
    if not (links and _USUAL_ROCM.exists()):
        return []
    events.warn(
        f"this machine allows no private mount, so {_USUAL_ROCM} stays another ROCm than the "
        f"chosen one; to use only that, pass --rocm {_USUAL_ROCM}"
    )
    return [f"{place}/" for place in usual]


@functools.cache
def _allows_a_namespace() -> bool:
    return _works(isolating(Path(os.devnull), cut_network=True))


def _works(prefix: list[str]) -> bool:
    return process.run([*prefix, "true"], env={"PATH": os.defpath}).ok
