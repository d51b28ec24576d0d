"""Ask each source in turn, and choose the targets that this machine needs."""

import os
from contextlib import suppress

from hipbuild.base import events
from hipbuild.base.errors import InputError
from hipbuild.gpu.targets.detection import sysfs, tools
from hipbuild.gpu.targets.detection.device import Device
from hipbuild.gpu.targets.detection.variables import as_the_runtime_sees
from hipbuild.gpu.targets.parse import parse_targets
from hipbuild.gpu.targets.target import Target, names_of

_SITE_VARIABLE = "CRAY_ACCEL_TARGET"
# Those that know a GPU's target come before those that go by a table of ids.
_SOURCES = (
    sysfs.from_topology,
    tools.from_rocminfo,
    tools.from_amd_smi,
    tools.from_rocm_smi,
    tools.from_agent_enumerator,
    sysfs.from_pci_bus,
)


def find_devices() -> list[Device]:
    """Return the GPUs from the first source that shows any. A login node has none."""
    answers = (list(ask()) for ask in _SOURCES)
    return as_the_runtime_sees(next(filter(None, answers), []))


def site_target() -> Target | None:
    """Return the target that a Cray login node names for its compute nodes."""
    maker, _, name = os.environ.get(_SITE_VARIABLE, "").partition("_")
    with suppress(InputError, IndexError):
        return parse_targets([name])[0] if maker == "amd" else None
    return None


def detect_targets() -> tuple[Target, ...]:
    """Choose the targets for a command that was given none, and tell the user why."""
    devices = find_devices()
    if not devices:
        if target := site_target():
            events.note(f"no --arch; {_SITE_VARIABLE} names {target}")
        return (target,) if target else ()
    visible = [device for device in devices if device.is_visible] or devices
    meant = [device for device in visible if not device.is_integrated] or visible
    events.note(f"no --arch; this machine has {names_of(device.physical for device in meant)}")
    for device in {device.physical: device for device in meant if device.override}.values():
        _tell_of_override(device)
    targets = tuple(sorted({device.needed for device in meant}))
    if others := {device.needed for device in visible} - set(targets):
        events.note(f"the integrated {names_of(others)} is left out; see `hipbuild doctor`")
    return targets


def _tell_of_override(device: Device) -> None:
    effect = f"{device.override} makes {device.physical} pass for {device.effective}"
    if device.is_misled:
        events.warn(f"{effect}, whose code it cannot run; it is ignored here, and must be unset")
    else:
        events.note(f"{effect}, so that is the target")
