"""The variables by which the runtime hides a GPU, or takes it for another."""

import os
import re
from collections.abc import Sequence
from dataclasses import replace

from hipbuild.gpu.targets.compatibility import OVERRIDE_VARIABLE
from hipbuild.gpu.targets.detection.device import Device
from hipbuild.gpu.targets.target import Target


def shapes_the_list(variable: str) -> bool:
    """Tell whether a variable changes which GPUs the runtime lists, or as what."""
    return variable.startswith(OVERRIDE_VARIABLE) or variable.endswith("_VISIBLE_DEVICES")


def target_in(version: str) -> Target | None:
    """Return the target that an override names, or None if the runtime would refuse it."""
    parts = re.fullmatch(r"\s*(\d{1,2})\.(\d{1,3})\.(\d{1,3})", version, re.ASCII)
    return Target.from_version(*map(int, parts.groups())) if parts else None


def overridden(device: Device) -> Device:
    """Apply the override to a device. One with its node's number beats the general one."""
    names = (f"{OVERRIDE_VARIABLE}_{device.node}", OVERRIDE_VARIABLE)
    name = next((name for name in names if name in os.environ), None)
    target = target_in(os.environ[name]) if name else None
    if target in (None, device.physical):
        return device
    return replace(device, passes_for=target, override=name)


def visibility_in_force() -> dict[str, str]:
    """Return the variables that hide GPUs. The second counts among what the first has left."""
    names = ["ROCR_VISIBLE_DEVICES"] if "ROCR_VISIBLE_DEVICES" in os.environ else []
    names += [n for n in ("HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES") if os.environ.get(n)][:1]
    return {name: os.environ[name] for name in names}


def as_the_runtime_sees(devices: Sequence[Device]) -> list[Device]:
    """Apply the overrides to the devices, and mark those that a variable hides."""
    shown = list(range(len(devices)))
    for text in visibility_in_force().values():
        shown = [shown[place] for place in _chosen(text, [devices[index] for index in shown])]
    return [replace(overridden(d), is_visible=index in shown) for index, d in enumerate(devices)]


def _chosen(text: str, devices: Sequence[Device]) -> list[int]:
    # The list ends at the first entry that names no GPU. An id may be cut short.
    chosen = []
    for entry in (word.strip().lower() for word in text.split(",")):
        named = [
            index
            for index, device in enumerate(devices)
            if entry == str(index)
            or (entry.startswith("gpu-") and (device.uuid or "").lower().startswith(entry))
        ]
        if not named:
            break
        chosen.append(named[0])
    return chosen
