"""The machine's GPUs, their driver, and whether this user may open them."""

import grp
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from hipbuild.base.wording import counted, listed
from hipbuild.gpu.targets.catalog import describe
from hipbuild.gpu.targets.detection.choice import site_target
from hipbuild.gpu.targets.detection.device import Device
from hipbuild.gpu.targets.detection.sysfs import from_pci_bus, hidden_nodes, system_path
from hipbuild.gpu.targets.detection.tools import run_tool
from hipbuild.tools.doctor.finding import Finding, line_of

_CONTAINER_MARKS = ("/.dockerenv", "/run/.containerenv", "/.singularity.d")
_KERNELS_LOG = "sudo dmesg | grep -iE 'amdgpu|kfd'"
_FOR_A_CONTAINER = "--device=/dev/kfd --device=/dev/dri"


@dataclass(frozen=True, kw_only=True)
class Card:
    """One GPU, with all of its partitions."""

    physical: str
    effective: str
    name: str | None
    pci: str | None
    partitions: int
    integrated: bool
    visible: bool
    source: str


def cards_of(devices: Sequence[Device]) -> list[Card]:
    """Group the devices by the card that they are part of."""
    by_place: dict[object, list[Device]] = {}
    for index, device in enumerate(devices):
        by_place.setdefault(device.pci or index, []).append(device)
    return [
        Card(
            physical=str(parts[0].physical),
            effective=str(parts[0].effective),
            name=parts[0].name,
            pci=parts[0].pci,
            partitions=len(parts),
            integrated=parts[0].is_integrated,
            visible=any(part.is_visible for part in parts),
            source=parts[0].source,
        )
        for parts in by_place.values()
    ]


def gpu_findings(devices: Sequence[Device]) -> Iterator[Finding]:
    """Examine the GPUs, their driver, and the access to them."""
    yield from (Finding("gpu", "passed", _described(card)) for card in cards_of(devices))
    is_granted = any(device.render_minor is not None for device in devices)
    hidden = hidden_nodes()
    if hidden and not is_granted:
        detail = f"{counted(hidden, 'GPU')} here, and none granted to this job or container"
        cure = _in_a_new_container() if _is_in_container() else "srun --gres=gpu:1 hipbuild doctor"
        yield Finding("access", "warning", detail, cure)
    elif system_path("/dev/dxg").exists():
        yield _wsl_driver(devices)
    elif not devices:
        target = site_target()
        site = f"; the site's nodes have {target}" if target else ""
        yield Finding("gpu", "not-run", f"no AMD GPU, as on a login node. Builds need none{site}")
    else:
        driver = _driver()
        yield driver
        if driver.status == "passed":
            yield _access(devices)
    for card in from_pci_bus() if is_granted and not hidden else ():
        if all(device.pci != card.pci for device in devices):
            gpu = f"{card.physical} at {card.pci}"
            detail = f"it has not taken the {gpu}; the kernel may be too old"
            yield Finding("driver", "warning", detail, _KERNELS_LOG)


def _described(card: Card) -> str:
    title = f"{card.physical} ({card.name})" if card.name else describe(card.physical)
    parts = [
        f"{title} at {card.pci}" if card.pci else title,
        "integrated" if card.integrated else "",
        f"in {card.partitions} partitions" if card.partitions > 1 else "",
        f"passing for {card.effective}" if card.effective != card.physical else "",
        "" if card.visible else "hidden by a variable",
        f"listed by {card.source}",
    ]
    return ", ".join(part for part in parts if part)


def _wsl_driver(devices: Sequence[Device]) -> Finding:
    """Check the way to Windows' driver, which leads through /dev/dxg and AMD's librocdxg."""
    result = run_tool("rocminfo")
    if devices and (result is None or result.ok):
        return Finding("driver", "passed", "that of Windows, through WSL")
    fix = "HSA_ENABLE_DXG_DETECTION=1 rocminfo  # first install ROCm for WSL, with librocdxg"
    if result is None:
        return Finding("driver", "warning", "this is WSL, and no ROCm here lists its GPUs", fix)
    if result.ok:  # The GPU may well be another maker's.
        return Finding("driver", "warning", "this is WSL, and rocminfo lists no AMD GPU", fix)
    lines = f"{result.stdout}\n{result.stderr}".strip().splitlines() or ["it prints nothing"]
    cause = next((line for line in lines if "librocdxg" in line), lines[-1]).strip()
    return Finding("driver", "failed", f"this is WSL, and rocminfo fails: {cause}", fix)


def _driver() -> Finding:
    module = system_path("/sys/module/amdgpu")
    if system_path("/dev/kfd").exists():
        # Only AMD's own packages state one. The kernel's driver has the kernel's.
        has_version = os.access(module / "version", os.R_OK)
        version = (module / "version").read_text().strip() if has_version else "of the kernel"
        return Finding("driver", "passed", f"amdgpu {version}")
    if _is_in_container():
        detail = "this container was started without /dev/kfd"
        return Finding("driver", "failed", detail, _in_a_new_container())
    if module.exists():
        detail = "amdgpu is loaded, and has made no /dev/kfd; the kernel's log says why"
        return Finding("driver", "failed", detail, _KERNELS_LOG)
    return Finding("driver", "failed", "amdgpu is not loaded", "sudo modprobe amdgpu")


def _access(devices: Sequence[Device]) -> Finding:
    minors = sorted({device.render_minor for device in devices if device.render_minor})
    names = ["/dev/kfd", *(f"/dev/dri/renderD{minor}" for minor in minors)]
    if absent := [name for name in names if not system_path(name).exists()]:
        cure = _in_a_new_container() if _is_in_container() else "sudo udevadm trigger"
        return Finding("access", "failed", f"there is no {listed(absent)}", cure)
    barred = [name for name in names if not os.access(system_path(name), os.R_OK | os.W_OK)]
    if not barred:
        return Finding("access", "passed", f"you may open {listed(names)}")
    cure = _way_into(list(map(system_path, barred)))
    return Finding("access", "failed", f"you may not open {listed(barred)}", cure)


def _way_into(paths: Sequence[Path]) -> str:
    ids = sorted({path.stat().st_gid for path in paths})
    if _is_in_container() and not system_path("/.singularity.d").exists():
        return _in_a_new_container(*(f"--group-add={each}" for each in ids))
    if 0 in ids or any(path.stat().st_mode & 0o060 != 0o060 for path in paths):
        files = line_of(*paths)
        return f"sudo chgrp render {files} && sudo chmod g+rw {files} && {_joining('render')}"
    return _joining(",".join(map(_group_name, ids)))


def _joining(groups: str) -> str:
    return f'sudo usermod -aG {line_of(groups)} "$USER"  # then log in again'


def _group_name(number: int) -> str:
    try:
        return grp.getgrgid(number).gr_name
    except KeyError:
        return str(number)


def _is_in_container() -> bool:
    return any(system_path(mark).exists() for mark in _CONTAINER_MARKS)


def _in_a_new_container(*flags: str) -> str:
    if system_path("/.singularity.d").exists():
        return 'apptainer shell --rocm "$IMAGE"  # on the host'
    engine = "podman" if system_path("/run/.containerenv").exists() else "docker"
    return " ".join([engine, "run -it", _FOR_A_CONTAINER, *flags, '"$IMAGE"  # on the host'])
