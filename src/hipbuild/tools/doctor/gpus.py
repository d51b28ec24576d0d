"""Check the machine's GPUs, their driver, and the user's permission to use them."""

import grp
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from hipbuild.base.wording import format_list, pluralize
from hipbuild.gpu.targets.catalog import describe
from hipbuild.gpu.targets.detection.choice import site_target
from hipbuild.gpu.targets.detection.device import Device
from hipbuild.gpu.targets.detection.sysfs import from_pci_bus, hidden_nodes, system_path
from hipbuild.gpu.targets.detection.tools import run_tool
from hipbuild.tools.doctor.finding import Finding, shell_command

_CONTAINER_MARKERS = ("/.dockerenv", "/run/.containerenv", "/.singularity.d")
_SHOW_KERNEL_LOG = "sudo dmesg | grep -iE 'amdgpu|kfd'"
_DEVICE_FLAGS = "--device=/dev/kfd --device=/dev/dri"


@dataclass(frozen=True, kw_only=True)
class Card:
    """A physical GPU, which may be split into several partitions."""

    physical: str
    effective: str
    name: str | None
    pci: str | None
    partitions: int
    integrated: bool
    visible: bool
    source: str


def cards_of(devices: Sequence[Device]) -> list[Card]:
    """Group devices by physical GPU. Partitions of one GPU share a PCI address."""
    by_address: dict[object, list[Device]] = {}
    for index, device in enumerate(devices):
        by_address.setdefault(device.pci or index, []).append(device)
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
        for parts in by_address.values()
    ]


def gpu_findings(devices: Sequence[Device]) -> Iterator[Finding]:
    """Examine the GPUs, their driver, and the permissions of their device files."""
    yield from (Finding("gpu", "passed", _describe_card(card)) for card in cards_of(devices))
    has_render_node = any(device.render_minor is not None for device in devices)
    hidden = hidden_nodes()
    if hidden and not has_render_node:
        detail = f"found {pluralize(hidden, 'GPU')}, but this job or container has access to none"
        fix = (
            _new_container_command() if _is_in_container() else "srun --gres=gpu:1 hipbuild doctor"
        )
        yield Finding("access", "warning", detail, fix)
    elif system_path("/dev/dxg").exists():
        yield _wsl_driver(devices)
    elif not devices:
        target = site_target()
        detail = "no AMD GPU found; building does not need one"
        if target:
            detail += f"; the compute nodes have {target}"
        yield Finding("gpu", "not-run", detail)
    else:
        driver = _driver()
        yield driver
        if driver.status == "passed":
            yield _access(devices)
    for card in from_pci_bus() if has_render_node and not hidden else ():
        if all(device.pci != card.pci for device in devices):
            gpu = f"{card.physical} at {card.pci}"
            detail = f"amdgpu did not initialize the {gpu}; the kernel may be too old"
            yield Finding("driver", "warning", detail, _SHOW_KERNEL_LOG)


def _describe_card(card: Card) -> str:
    title = f"{card.physical} ({card.name})" if card.name else describe(card.physical)
    parts = [
        f"{title} at {card.pci}" if card.pci else title,
        "integrated" if card.integrated else "",
        f"split into {card.partitions} partitions" if card.partitions > 1 else "",
        f"overridden to {card.effective}" if card.effective != card.physical else "",
        "" if card.visible else "hidden by an environment variable",
        f"reported by {card.source}",
    ]
    return ", ".join(part for part in parts if part)


def _wsl_driver(devices: Sequence[Device]) -> Finding:
    """Check that ROCm can reach the Windows driver, through /dev/dxg and AMD's librocdxg."""
    result = run_tool("rocminfo")
    if devices and (result is None or result.ok):
        return Finding("driver", "passed", "using the Windows driver through WSL")
    fix = "HSA_ENABLE_DXG_DETECTION=1 rocminfo  # first install ROCm for WSL, with librocdxg"
    if result is None:
        return Finding("driver", "warning", "WSL detected, but rocminfo is not available", fix)
    if result.ok:  # The GPU may be from another vendor.
        return Finding("driver", "warning", "WSL detected, but rocminfo lists no AMD GPU", fix)
    lines = f"{result.stdout}\n{result.stderr}".strip().splitlines() or ["no output"]
    cause = next((line for line in lines if "librocdxg" in line), lines[-1]).strip()
    return Finding("driver", "failed", f"WSL detected, but rocminfo failed: {cause}", fix)


def _driver() -> Finding:
    module = system_path("/sys/module/amdgpu")
    if system_path("/dev/kfd").exists():
        # Only the driver from AMD's packages has a version file. The in-tree driver has none.
        has_version = os.access(module / "version", os.R_OK)
        version = (module / "version").read_text().strip() if has_version else "(in-tree)"
        return Finding("driver", "passed", f"amdgpu {version}")
    if _is_in_container():
        detail = "this container was started without /dev/kfd"
        return Finding("driver", "failed", detail, _new_container_command())
    if module.exists():
        detail = "amdgpu is loaded, but /dev/kfd does not exist; check the kernel log"
        return Finding("driver", "failed", detail, _SHOW_KERNEL_LOG)
    return Finding("driver", "failed", "amdgpu is not loaded", "sudo modprobe amdgpu")


def _access(devices: Sequence[Device]) -> Finding:
    minors = sorted({device.render_minor for device in devices if device.render_minor})
    names = ["/dev/kfd", *(f"/dev/dri/renderD{minor}" for minor in minors)]
    if missing := [name for name in names if not system_path(name).exists()]:
        fix = _new_container_command() if _is_in_container() else "sudo udevadm trigger"
        return Finding("access", "failed", f"device not found: {format_list(missing)}", fix)
    denied = [name for name in names if not os.access(system_path(name), os.R_OK | os.W_OK)]
    if not denied:
        return Finding("access", "passed", f"you have access to {format_list(names)}")
    fix = _permission_fix(list(map(system_path, denied)))
    return Finding("access", "failed", f"permission denied for {format_list(denied)}", fix)


def _permission_fix(paths: Sequence[Path]) -> str:
    """Return a command that gives the user access to these device files."""
    group_ids = sorted({path.stat().st_gid for path in paths})
    if _is_in_container() and not system_path("/.singularity.d").exists():
        return _new_container_command(*(f"--group-add={gid}" for gid in group_ids))
    if 0 in group_ids or any(path.stat().st_mode & 0o060 != 0o060 for path in paths):
        files = shell_command(*paths)
        join = _join_groups_command("render")
        return f"sudo chgrp render {files} && sudo chmod g+rw {files} && {join}"
    return _join_groups_command(",".join(map(_group_name, group_ids)))


def _join_groups_command(groups: str) -> str:
    return f'sudo usermod -aG {shell_command(groups)} "$USER"  # then log in again'


def _group_name(number: int) -> str:
    try:
        return grp.getgrgid(number).gr_name
    except KeyError:
        return str(number)


def _is_in_container() -> bool:
    return any(system_path(marker).exists() for marker in _CONTAINER_MARKERS)


def _new_container_command(*flags: str) -> str:
    if system_path("/.singularity.d").exists():
        return 'apptainer shell --rocm "$IMAGE"  # on the host'
    engine = "podman" if system_path("/run/.containerenv").exists() else "docker"
    return " ".join([engine, "run -it", _DEVICE_FLAGS, *flags, '"$IMAGE"  # on the host'])
