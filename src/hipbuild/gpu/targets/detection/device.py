"""One GPU as the runtime counts them. A partitioned card is several, at one PCI address."""

from dataclasses import dataclass

from hipbuild.gpu.targets.catalog import is_integrated
from hipbuild.gpu.targets.compatibility import may_pass_for
from hipbuild.gpu.targets.target import Target


@dataclass(frozen=True, kw_only=True)
class Device:
    """One GPU of this machine."""

    physical: Target
    """A bare processor, whose code runs whatever the device's features."""
    source: str
    name: str | None = None
    pci: str | None = None
    node: int | None = None
    """Its number in the driver's topology."""
    uuid: str | None = None
    render_minor: int | None = None
    passes_for: Target | None = None
    override: str | None = None
    """The variable that says so."""
    is_visible: bool = True

    @property
    def effective(self) -> Target:
        """The target whose code the runtime loads for it."""
        return self.passes_for or self.physical

    @property
    def is_misled(self) -> bool:
        """Whether an override gives it code that it cannot run."""
        return not may_pass_for(self.physical, self.effective)

    @property
    def needed(self) -> Target:
        """The target to build for."""
        return self.physical if self.is_misled else self.effective

    @property
    def is_integrated(self) -> bool:
        """Whether it is an integrated GPU."""
        return is_integrated(self.physical.processor)


def pci_address(domain: int, location: int) -> str:
    """Return a card's PCI address, without the bits in which the driver numbers a partition."""
    return f"{domain:04x}:{location >> 8 & 0xFF:02x}:{location >> 3 & 0x1F:02x}.0"
