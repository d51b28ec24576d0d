"""Run all of doctor's checks in order."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from hipbuild.base.settings.model import Settings
from hipbuild.gpu.targets.detection.choice import find_devices, site_target
from hipbuild.gpu.targets.detection.device import Device
from hipbuild.gpu.targets.detection.variables import apply_override
from hipbuild.gpu.targets.parse import parse_targets
from hipbuild.gpu.targets.target import Target
from hipbuild.tools.doctor.environment import Environment
from hipbuild.tools.doctor.extensions import extension_findings
from hipbuild.tools.doctor.finding import Finding
from hipbuild.tools.doctor.gpus import Card, cards_of, gpu_findings
from hipbuild.tools.doctor.host import host_findings
from hipbuild.tools.doctor.recalls import recall_findings
from hipbuild.tools.doctor.toolchains import CompilerReport, examine_toolchains
from hipbuild.tools.doctor.torch import torch_findings
from hipbuild.tools.doctor.variables import variable_findings


@dataclass(frozen=True)
class Diagnosis:
    """The result of `hipbuild doctor`, in the form that `--json` prints."""

    gpus: list[Card]
    targets: tuple[str, ...]
    """The targets that toolchains and packages were checked against."""
    toolchains: list[CompilerReport]
    findings: list[Finding]


def examine(settings: Settings, project: Path | None) -> Diagnosis:
    """Examine the machine and, if a `project` is given, its Python environment."""
    devices = find_devices()
    selected = _select_devices(parse_targets(settings.arch), devices)
    targets = tuple(dict.fromkeys(device.build_target for device in selected))
    environment = Environment(project, settings, selected, devices) if project else None
    toolchains, toolchain_findings = examine_toolchains(settings, targets)
    findings = [
        *gpu_findings(devices),
        *variable_findings(devices, selected),
        *host_findings(settings),
        *toolchain_findings,
    ]
    if environment:
        findings += _environment_findings(environment)
    return Diagnosis(cards_of(devices), tuple(map(str, targets)), toolchains, findings)


def _select_devices(requested: Sequence[Target], devices: Sequence[Device]) -> list[Device]:
    """Return the GPUs that toolchains and packages should be checked against.

    These are the targets `requested` with --arch, or else this machine's visible GPUs, or else the
    GPU of the cluster's compute nodes.
    """
    if devices and not requested:
        return [device for device in devices if device.is_visible] or list(devices)
    targets = requested or filter(None, [site_target()])
    # Overrides apply to remote GPUs too, because a batch job inherits the environment variables.
    return [apply_override(Device(physical=target, source="--arch")) for target in targets]


def _environment_findings(environment: Environment) -> Iterator[Finding]:
    if environment.is_venv_missing:
        fix = environment.in_project("uv sync" if environment.project else "uv venv")
        venv = environment.uv.venv
        detail = (
            f"no virtual environment found at {venv}, so the project's packages were not checked; "
            "create one, or specify one with --python"
        )
        yield Finding("environment", "warning", detail, fix)
    else:
        python = environment.python
        version = "{}.{}".format(*python.version)
        yield Finding("environment", "passed", f"Python {version}, {python.executable}")
    yield from torch_findings(environment)
    yield from extension_findings(environment)
    yield from recall_findings(environment)
