"""A GPU as the ROCm runtime sees it. Each partition of a card is a separate device."""

from dataclasses import dataclass

from hipbuild.gpu.targets.catalog import is_integrated
from hipbuild.gpu.targets.compatibility import can_run_code_for
from hipbuild.gpu.targets.target import Target


@dataclass(frozen=True, kw_only=True)
class Device:
    """One GPU of this machine."""

    physical: Target
    """The GPU's real architecture, ignoring overrides, and without features such as xnack."""
    source: str
    name: str | None = None
    pci: str | None = None
    node: int | None = None
    """The GPU's node number in /sys/class/kfd/kfd/topology."""
    uuid: str | None = None
    render_minor: int | None = None
    override_target: Target | None = None
    override: str | None = None
    """The environment variable, such as HSA_OVERRIDE_GFX_VERSION, that sets `override_target`."""
    is_visible: bool = True

    @property
    def effective(self) -> Target:
        """The gfx architecture that the runtime sees, which HSA_OVERRIDE_GFX_VERSION can change."""
        return self.override_target or self.physical

    @property
    def has_incompatible_override(self) -> bool:
        """Whether HSA_OVERRIDE_GFX_VERSION makes the runtime load code this GPU cannot run."""
        return not can_run_code_for(self.physical, self.effective)

    @property
    def build_target(self) -> Target:
        """The target to build for: the overridden target if the GPU can run it, else `physical`."""
        return self.physical if self.has_incompatible_override else self.effective

    @property
    def is_integrated(self) -> bool:
        """Whether this is an integrated GPU."""
        return is_integrated(self.physical.processor)


def pci_address(domain: int, location: int) -> str:
    """Format a PCI address, such as 0000:c1:00.0, from the driver's domain and location id.

    The function number is always 0, so that all partitions of one card get the same address.
    """
    return f"{domain:04x}:{location >> 8 & 0xFF:02x}:{location >> 3 & 0x1F:02x}.0"
