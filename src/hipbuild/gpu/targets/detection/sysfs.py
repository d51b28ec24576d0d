"""GPUs as the kernel lists them. No variable changes that."""

import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from hipbuild.gpu.targets.detection.device import Device, pci_address
from hipbuild.gpu.targets.names import processor_with_pci_id
from hipbuild.gpu.targets.target import Target

_ROOT = Path("/")
_AMD = 0x1002


def system_path(name: str) -> Path:
    """Return a path of the machine, below a root that tests can move."""
    return _ROOT / name.lstrip("/")


def from_topology() -> Iterator[Device]:
    """Yield the GPUs in the compute driver's own list. A login node and WSL have none."""
    for node, values in _nodes():
        target = _target_of(values or {})
        if values and target:
            place = values.get("location_id")
            yield Device(
                physical=target,
                source="the driver",
                pci=pci_address(values.get("domain", 0), place) if place else None,
                node=node,
                uuid=f"GPU-{values['unique_id']:016x}" if values.get("unique_id") else None,
                render_minor=values.get("drm_render_minor"),
            )


def hidden_nodes() -> int:
    """Count the GPUs that a scheduler or a container has made unreadable."""
    return sum(values is None for _, values in _nodes())


def from_pci_bus() -> Iterator[Device]:
    """Yield the known GPUs on the PCI bus."""
    # By id and not by class, since an Instinct card is no display. This needs no driver.
    for folder in sorted(system_path("/sys/bus/pci/devices").glob("*")):
        with suppress(OSError, ValueError):
            vendor, device = (int((folder / name).read_text(), 16) for name in ("vendor", "device"))
            is_passed_through = (folder / "driver").resolve().name.startswith("vfio")
            processor = processor_with_pci_id(device) if vendor == _AMD else None
            if processor and not is_passed_through:
                yield Device(physical=Target(processor), source="the PCI bus", pci=folder.name)


def _nodes() -> Iterator[tuple[int, dict[str, int] | None]]:
    folders = system_path("/sys/class/kfd/kfd/topology/nodes").glob("*")
    for node, folder in sorted((int(f.name), f) for f in folders if f.name.isdecimal()):
        try:
            pairs = re.findall(r"^(\w+) (\d+)", (folder / "properties").read_text(), re.MULTILINE)
        except OSError:
            yield node, None
        else:
            yield node, {key: int(value) for key, value in pairs}


def _target_of(values: dict[str, int]) -> Target | None:
    # None for a CPU. Older kernels state only the PCI id.
    if version := values.get("gfx_target_version"):
        return Target.from_version(version // 10000, version // 100 % 100, version % 100)
    processor = processor_with_pci_id(values.get("device_id", 0))
    return Target(processor) if processor else None
