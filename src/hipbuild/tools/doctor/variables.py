"""Check the environment variables that hide a GPU or override its architecture."""

import os
from collections.abc import Iterator, Sequence

from hipbuild.gpu.targets.compatibility import OVERRIDE_VARIABLE, Sibling
from hipbuild.gpu.targets.detection.device import Device
from hipbuild.gpu.targets.detection.variables import active_visibility_variables, parse_override
from hipbuild.gpu.targets.target import format_targets
from hipbuild.tools.doctor.finding import Finding, shell_command


def variable_findings(devices: Sequence[Device], selected: Sequence[Device]) -> Iterator[Finding]:
    """Check the values of HSA_OVERRIDE_GFX_VERSION and the *_VISIBLE_DEVICES variables.

    `devices` are this machine's GPUs. If there are none, HSA_OVERRIDE_GFX_VERSION is checked
    against the `selected` GPUs, such as those given with --arch.
    """
    for name in sorted(name for name in os.environ if name.startswith(OVERRIDE_VARIABLE)):
        yield _override_finding(name, [d for d in devices if d.is_visible] if devices else selected)
    yield from _visibility_findings(devices)


def show_only_command(keep: Sequence[Device], devices: Sequence[Device]) -> str:
    """Return a shell command that hides all `devices` except those in `keep`."""
    indexes = ",".join(str(index) for index, device in enumerate(devices) if device in keep)
    hip_variables = _hip_visibility_variables()
    unset = f"unset {' '.join(hip_variables)}; " if hip_variables else ""
    return f"{unset}export ROCR_VISIBLE_DEVICES={indexes}"


def _hip_visibility_variables() -> list[str]:
    # Both must be unset, because HIP falls back to CUDA_VISIBLE_DEVICES.
    return [name for name in ("HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES") if name in os.environ]


def _override_finding(name: str, devices: Sequence[Device]) -> Finding:
    """Check that the GPUs can run the code that an HSA_OVERRIDE_GFX_VERSION variable selects.

    If only some of them can, the suggested fix sets a per-GPU variable for just those.
    """
    setting = f"{name}={os.environ[name]}"
    unset = shell_command("unset", name)
    target = parse_override(os.environ[name])
    if not target:
        detail = f"{setting} is not a version such as 10.3.0, so the ROCm runtime will not start"
        return Finding("override", "failed", detail, unset)
    affected = [device for device in devices if device.override == name]
    compatible = [device for device in affected if not device.has_incompatible_override]
    if affected != compatible:
        incompatible = format_targets(
            device.physical for device in affected if device.has_incompatible_override
        )
        per_gpu_overrides = (
            f"; export {OVERRIDE_VARIABLE}_{device.node}={Sibling(target).version}"
            for device in compatible
            if device.node is not None
        )
        detail = f"{setting} makes {incompatible} load {target} code, which it cannot run"
        return Finding("override", "failed", detail, unset + "".join(per_gpu_overrides))
    if compatible:
        physical = format_targets(device.physical for device in compatible)
        return Finding("override", "passed", f"{setting} lets {physical} run {target} code")
    if devices:
        return Finding("override", "passed", f"{setting} has no effect")
    detail = f"{setting} is set; specify a GPU with --arch to check it"
    return Finding("override", "not-run", detail)


def _visibility_findings(devices: Sequence[Device]) -> Iterator[Finding]:
    variables = active_visibility_variables()
    settings = " and ".join(f"{name}={text}" for name, text in variables.items())
    hip, cuda = (os.environ.get(f"{name}_VISIBLE_DEVICES") for name in ("HIP", "CUDA"))
    visible = [device for device in devices if device.is_visible]
    all_hidden = bool(devices) and not visible
    if len(variables) > 1 and (hip or _narrows(*variables.values())):
        effect = ", which hides all GPUs" if all_hidden else ""
        detail = f"{settings} are both set, so the second filters the result of the first{effect}"
        fix = shell_command("unset", *_hip_visibility_variables())
        yield Finding("visibility", "failed" if all_hidden else "warning", detail, fix)
    elif all_hidden:
        fix = shell_command("unset", *dict.fromkeys([*variables, *_hip_visibility_variables()]))
        yield Finding("visibility", "failed", f"{settings} hides all GPUs", fix)
    elif hip and cuda and hip != cuda:
        detail = f"CUDA_VISIBLE_DEVICES={cuda} is ignored because HIP_VISIBLE_DEVICES={hip} is set"
        yield Finding("visibility", "warning", detail, "unset CUDA_VISIBLE_DEVICES")
    discrete = [device for device in visible if not device.is_integrated]
    if discrete and discrete != visible:
        integrated = format_targets(device.physical for device in visible if device.is_integrated)
        detail = (
            f"the integrated GPU ({integrated}) is visible; programs without code for it may fail"
        )
        yield Finding("integrated-gpu", "warning", detail, show_only_command(discrete, devices))


def _narrows(first: str, second: str) -> bool:
    """Return whether one *_VISIBLE_DEVICES value hides or reorders the GPUs that another selects.

    `second` contains positions in the list that `first` selects.
    """
    # Slurm sets both variables, and the second often just repeats the selection: "2,3" then "0,1".
    return second.split(",") != [str(position) for position, _ in enumerate(first.split(","))]
