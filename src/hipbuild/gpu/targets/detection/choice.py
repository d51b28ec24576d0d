"""Try each way of detecting GPUs in turn, and choose the default targets for this machine."""

import os
from contextlib import suppress

from hipbuild.base import events
from hipbuild.base.errors import InputError
from hipbuild.gpu.targets.detection import sysfs, tools
from hipbuild.gpu.targets.detection.device import Device
from hipbuild.gpu.targets.detection.variables import apply_variables
from hipbuild.gpu.targets.parse import parse_targets
from hipbuild.gpu.targets.target import Target, format_targets

_SITE_VARIABLE = "CRAY_ACCEL_TARGET"
# Sources that report the target directly come before those that need a lookup by PCI id.
_SOURCES = (
    sysfs.from_topology,
    tools.from_rocminfo,
    tools.from_amd_smi,
    tools.from_rocm_smi,
    tools.from_agent_enumerator,
    sysfs.from_pci_bus,
)


def find_devices() -> list[Device]:
    """Return this machine's GPUs, from the first detection method that finds any."""
    results = (list(source()) for source in _SOURCES)
    return apply_variables(next(filter(None, results), []))


def site_target() -> Target | None:
    """Return a Cray cluster's GPU target from CRAY_ACCEL_TARGET, which its login nodes set."""
    vendor, _, name = os.environ.get(_SITE_VARIABLE, "").partition("_")
    with suppress(InputError, IndexError):
        return parse_targets([name])[0] if vendor == "amd" else None
    return None


def detect_targets() -> tuple[Target, ...]:
    """Choose the targets when --arch is not given, and tell the user why they were chosen."""
    devices = find_devices()
    if not devices:
        if target := site_target():
            events.note(f"no --arch given; using {target} from {_SITE_VARIABLE}")
        return (target,) if target else ()
    visible = [device for device in devices if device.is_visible] or devices
    selected = [device for device in visible if not device.is_integrated] or visible
    detected = format_targets(device.physical for device in selected)
    events.note(f"no --arch given; this machine has {detected}")
    for device in {device.physical: device for device in selected if device.override}.values():
        _report_override(device)
    targets = tuple(sorted({device.build_target for device in selected}))
    if others := {device.build_target for device in visible} - set(targets):
        events.note(
            f"skipping the integrated GPU ({format_targets(others)}); see `hipbuild doctor`"
        )
    return targets


def _report_override(device: Device) -> None:
    effect = f"{device.override} makes {device.physical} load {device.effective} code"
    if device.has_incompatible_override:
        events.warn(f"{effect}, which it cannot run; ignoring the variable, but you must unset it")
    else:
        events.note(f"{effect}, so the target is {device.effective}")
