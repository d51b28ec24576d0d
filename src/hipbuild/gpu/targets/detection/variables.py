"""The environment variables that hide a GPU from the runtime or override its architecture."""

import os
import re
from collections.abc import Sequence
from dataclasses import replace

from hipbuild.gpu.targets.compatibility import OVERRIDE_VARIABLE
from hipbuild.gpu.targets.detection.device import Device
from hipbuild.gpu.targets.target import Target


def affects_gpu_list(variable: str) -> bool:
    """Return whether a variable changes which GPUs or architectures the runtime reports."""
    return variable.startswith(OVERRIDE_VARIABLE) or variable.endswith("_VISIBLE_DEVICES")


def parse_override(version: str) -> Target | None:
    """Parse a value of HSA_OVERRIDE_GFX_VERSION. Return None if the runtime would reject it."""
    parts = re.fullmatch(r"\s*(\d{1,2})\.(\d{1,3})\.(\d{1,3})", version, re.ASCII)
    return Target.from_version(*map(int, parts.groups())) if parts else None


def apply_override(device: Device) -> Device:
    """Return `device` with the architecture override from HSA_OVERRIDE_GFX_VERSION, if set.

    The per-GPU form, HSA_OVERRIDE_GFX_VERSION_<node number>, takes precedence.
    """
    names = (f"{OVERRIDE_VARIABLE}_{device.node}", OVERRIDE_VARIABLE)
    name = next((name for name in names if name in os.environ), None)
    target = parse_override(os.environ[name]) if name else None
    if target in (None, device.physical):
        return device
    return replace(device, override_target=target, override=name)


def active_visibility_variables() -> dict[str, str]:
    """Return the *_VISIBLE_DEVICES variables that are in effect, in the order they apply.

    ROCR_VISIBLE_DEVICES applies first. Then HIP_VISIBLE_DEVICES selects among the remaining GPUs.
    If HIP_VISIBLE_DEVICES is unset or empty, CUDA_VISIBLE_DEVICES is used instead.
    """
    names = ["ROCR_VISIBLE_DEVICES"] if "ROCR_VISIBLE_DEVICES" in os.environ else []
    names += [n for n in ("HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES") if os.environ.get(n)][:1]
    return {name: os.environ[name] for name in names}


def apply_variables(devices: Sequence[Device]) -> list[Device]:
    """Return `devices` with HSA_OVERRIDE_GFX_VERSION and *_VISIBLE_DEVICES applied.

    Hidden GPUs stay in the list, with `is_visible` set to False.
    """
    visible = list(range(len(devices)))
    for text in active_visibility_variables().values():
        visible = [
            visible[position]
            for position in _selected_indexes(text, [devices[index] for index in visible])
        ]
    return [
        replace(apply_override(d), is_visible=index in visible) for index, d in enumerate(devices)
    ]


def _selected_indexes(text: str, devices: Sequence[Device]) -> list[int]:
    """Return the indexes of the devices that a *_VISIBLE_DEVICES value selects."""
    # The runtime stops at the first entry that matches no GPU. A UUID may be abbreviated.
    chosen = []
    for entry in (word.strip().lower() for word in text.split(",")):
        matches = [
            index
            for index, device in enumerate(devices)
            if entry == str(index)
            or (entry.startswith("gpu-") and (device.uuid or "").lower().startswith(entry))
        ]
        if not matches:
            break
        chosen.append(matches[0])
    return chosen
