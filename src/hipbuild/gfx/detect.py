"""The GPUs in this machine, as the kernel driver lists them."""

import re
from pathlib import Path

from hipbuild.gfx.target import Target

TOPOLOGY = Path("/sys/class/kfd/kfd/topology/nodes")


def detect_targets(topology: Path = TOPOLOGY) -> tuple[Target, ...]:
    """Bare processors, whose code runs whatever a device's features. None on a login node."""
    found: set[Target] = set()
    for file in topology.glob("*/properties"):
        try:
            version = re.search(r"^gfx_target_version (\d+)", file.read_text(), re.MULTILINE)
        except OSError:  # A scheduler hides the GPUs of other jobs this way.
            continue
        if version and (number := int(version[1])):
            found.add(Target(f"gfx{number // 10000}{number // 100 % 100:x}{number % 100:x}"))
    return tuple(sorted(found))
