"""All examinations, in their order."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from hipbuild.base.settings.model import Settings
from hipbuild.gpu.targets.detection.choice import find_devices, site_target
from hipbuild.gpu.targets.detection.device import Device
from hipbuild.gpu.targets.detection.variables import overridden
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
    """All that the doctor found, as `--json` reports it."""

    gpus: list[Card]
    targets: tuple[str, ...]
    """Those that toolchains and packages are held against."""
    toolchains: list[CompilerReport]
    findings: list[Finding]


def examine(settings: Settings, project: Path | None) -> Diagnosis:
    """Examine the machine and, if a `project` is given, its Python environment."""
    devices = find_devices()
    meant = _meant(parse_targets(settings.arch), devices)
    targets = tuple(dict.fromkeys(device.needed for device in meant))
    environment = Environment(project, settings, meant, devices) if project else None
    toolchains, of_toolchains = examine_toolchains(settings, targets)
    findings = [
        *gpu_findings(devices),
        *variable_findings(devices, meant),
        *host_findings(settings),
        *of_toolchains,
    ]
    if environment:
        findings += _environment_findings(environment)
    return Diagnosis(cards_of(devices), tuple(map(str, targets)), toolchains, findings)


def _meant(asked: Sequence[Target], devices: Sequence[Device]) -> list[Device]:
    # An override also holds for a GPU elsewhere, since a job takes the variables along.
    if devices and not asked:
        return [device for device in devices if device.is_visible] or list(devices)
    targets = asked or filter(None, [site_target()])
    return [overridden(Device(physical=target, source="--arch")) for target in targets]


def _environment_findings(environment: Environment) -> Iterator[Finding]:
    if environment.lacks_its_venv:
        cure = environment.in_project("uv sync" if environment.project else "uv venv")
        detail = f"there is no {environment.uv.venv}; --python names another environment"
        yield Finding("environment", "warning", detail, cure)
    else:
        python = environment.python
        version = "{}.{}".format(*python.version)
        yield Finding("environment", "passed", f"Python {version}, {python.executable}")
    yield from torch_findings(environment)
    yield from extension_findings(environment)
    yield from recall_findings(environment)
