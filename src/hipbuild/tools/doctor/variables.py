"""Variables that keep the runtime from a GPU, or give it the wrong code."""

import os
from collections.abc import Iterator, Sequence

from hipbuild.gpu.targets.compatibility import OVERRIDE_VARIABLE, Sibling
from hipbuild.gpu.targets.detection.device import Device
from hipbuild.gpu.targets.detection.variables import target_in, visibility_in_force
from hipbuild.gpu.targets.target import names_of
from hipbuild.tools.doctor.finding import Finding, line_of


def variable_findings(devices: Sequence[Device], meant: Sequence[Device]) -> Iterator[Finding]:
    """Examine the override and visibility variables. With no `devices`, `meant` stand in."""
    for name in sorted(name for name in os.environ if name.startswith(OVERRIDE_VARIABLE)):
        yield _override(name, [d for d in devices if d.is_visible] if devices else meant)
    yield from _visibility(devices)


def showing_only(kept: Sequence[Device], devices: Sequence[Device]) -> str:
    """Return a shell line that hides all of `devices` but `kept`."""
    places = ",".join(str(index) for index, device in enumerate(devices) if device in kept)
    unset = f"unset {' '.join(_hips_lists())}; " if _hips_lists() else ""
    return f"{unset}export ROCR_VISIBLE_DEVICES={places}"


def _hips_lists() -> list[str]:
    # Once the first is unset, the second takes its place.
    return [name for name in ("HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES") if name in os.environ]


def _override(name: str, devices: Sequence[Device]) -> Finding:
    setting, unset = f"{name}={os.environ[name]}", line_of("unset", name)
    target = target_in(os.environ[name])
    if not target:
        detail = f"{setting} is not three numbers, as 10.3.0 is, so the runtime will not start"
        return Finding("override", "failed", detail, unset)
    affected = [device for device in devices if device.override == name]
    helped = [device for device in affected if not device.is_misled]
    if affected != helped:
        misled = names_of(device.physical for device in affected if device.is_misled)
        own = (
            f"; export {OVERRIDE_VARIABLE}_{device.node}={Sibling(target).version}"
            for device in helped
            if device.node is not None
        )
        detail = f"{setting} gives {misled} the code of {target}, on which it faults"
        return Finding("override", "failed", detail, unset + "".join(own))
    if helped:
        physical = names_of(device.physical for device in helped)
        return Finding("override", "passed", f"{setting} lets {physical} run {target} code")
    if devices:
        return Finding("override", "passed", f"{setting} changes nothing")
    return Finding("override", "not-run", f"{setting} is set; --arch names a GPU to judge it for")


def _visibility(devices: Sequence[Device]) -> Iterator[Finding]:
    lists = visibility_in_force()
    settings = " and ".join(f"{name}={text}" for name, text in lists.items())
    hip, cuda = (os.environ.get(f"{name}_VISIBLE_DEVICES") for name in ("HIP", "CUDA"))
    shown = [device for device in devices if device.is_visible]
    is_blind = bool(devices) and not shown
    if len(lists) > 1 and (hip or _narrows(*lists.values())):
        effect = ", and leave no GPU" if is_blind else ""
        detail = f"{settings} apply one after the other{effect}"
        cure = line_of("unset", *_hips_lists())
        yield Finding("visibility", "failed" if is_blind else "warning", detail, cure)
    elif is_blind:
        cure = line_of("unset", *dict.fromkeys([*lists, *_hips_lists()]))
        yield Finding("visibility", "failed", f"{settings} leaves no GPU", cure)
    elif hip and cuda and hip != cuda:
        detail = f"HIP_VISIBLE_DEVICES={hip} holds, and CUDA_VISIBLE_DEVICES={cuda} does not"
        yield Finding("visibility", "warning", detail, "unset CUDA_VISIBLE_DEVICES")
    cards = [device for device in shown if not device.is_integrated]
    if cards and cards != shown:
        integrated = names_of(device.physical for device in shown if device.is_integrated)
        detail = f"programs also see the integrated {integrated}, and stop if they lack code for it"
        yield Finding("integrated-gpu", "warning", detail, showing_only(cards, devices))


def _narrows(first: str, second: str) -> bool:
    # Slurm sets both, and the second then often names all that the first has left.
    return second.split(",") != [str(place) for place, _ in enumerate(first.split(","))]
