"""Detect GPUs through sysfs, which environment variables do not affect."""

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
    """Return an absolute system path, under a root directory that tests can replace."""
    return _ROOT / name.lstrip("/")


def from_topology() -> Iterator[Device]:
    """Yield the GPUs that the kernel driver lists in /sys/class/kfd, which WSL does not have."""
    for node, values in _nodes():
        target = _target_of(values or {})
        if values and target:
            location = values.get("location_id")
            yield Device(
                physical=target,
                source="the driver",
                pci=pci_address(values.get("domain", 0), location) if location else None,
                node=node,
                uuid=f"GPU-{values['unique_id']:016x}" if values.get("unique_id") else None,
                render_minor=values.get("drm_render_minor"),
            )


def hidden_nodes() -> int:
    """Count the GPUs that a scheduler or a container has made unreadable."""
    return sum(values is None for _, values in _nodes())


def from_pci_bus() -> Iterator[Device]:
    """Yield the known GPUs on the PCI bus."""
    # This needs no driver. Match by id, not by class: an Instinct card is not a display device.
    for directory in sorted(system_path("/sys/bus/pci/devices").glob("*")):
        with suppress(OSError, ValueError):
            vendor = int((directory / "vendor").read_text(), 16)
            device = int((directory / "device").read_text(), 16)
            is_passed_through = (directory / "driver").resolve().name.startswith("vfio")
            processor = processor_with_pci_id(device) if vendor == _AMD else None
            if processor and not is_passed_through:
                yield Device(physical=Target(processor), source="the PCI bus", pci=directory.name)


def _nodes() -> Iterator[tuple[int, dict[str, int] | None]]:
    """Yield (number, properties) for each CPU and GPU that the driver lists in /sys/class/kfd.

    The properties are None if they are unreadable.
    """
    paths = system_path("/sys/class/kfd/kfd/topology/nodes").glob("*")
    for node, directory in sorted(
        (int(path.name), path) for path in paths if path.name.isdecimal()
    ):
        try:
            pairs = re.findall(
                r"^(\w+) (\d+)", (directory / "properties").read_text(), re.MULTILINE
            )
        except OSError:
            yield node, None
        else:
            yield node, {key: int(value) for key, value in pairs}


def _target_of(values: dict[str, int]) -> Target | None:
    # A CPU node has no target. Older kernels report only the PCI id.
    if version := values.get("gfx_target_version"):
        return Target.from_version(version // 10000, version // 100 % 100, version % 100)
    processor = processor_with_pci_id(values.get("device_id", 0))
    return Target(processor) if processor else None
