"""Fake ROCm's and torch's GPU detection, so that a build sees its targets as installed GPUs."""

import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path

from hipbuild.base import files
from hipbuild.builder.steps.injection import inject
from hipbuild.gpu.targets.catalog import Processor, is_listed, processors
from hipbuild.gpu.targets.compatibility import members_of
from hipbuild.gpu.targets.target import Target
from hipbuild.rocm.toolchain.model import Toolchain

TARGET_LIST = "target.lst"
"""AMD's rocm_agent_enumerator reads this file if ROCM_TARGET_LST points to it."""
_FAKE_CUDA_VERSION = "12.8"
_FAKE_NVCC = f"""#!/bin/sh
case "$*" in -V | --version)
  echo "nvcc: hipbuild's substitute, for wheel.fake-cuda"
  echo "Cuda compilation tools, release {_FAKE_CUDA_VERSION}, V{_FAKE_CUDA_VERSION}.0"
  exit 0
esac
echo "error: this project compiles with nvcc directly, so it needs a port to HIP" >&2
exit 1
"""


def install_gpu_tools(
    targets: Sequence[Target], directory: Path, toolchain: Toolchain
) -> dict[Path, Path]:
    """Write scripts into `directory` that replace rocminfo and the like, and report `targets`.

    If the toolchain is a tree of symlinks that belongs to this build, its links are pointed at the
    scripts. Otherwise the result maps each real tool to the script to bind-mount over it.
    """
    names = "".join(f"{target}\n" for target in targets)
    outputs = dict.fromkeys(("rocm_agent_enumerator", "amdgpu-arch", "offload-arch"), names)
    outputs["rocminfo"] = _rocminfo(targets)
    (directory / TARGET_LIST).write_text(names)
    to_mount = {}
    for name, output in outputs.items():
        files.write_script(directory / name, f"#!/bin/sh\nprintf %s {shlex.quote(output)}\n")
        for path in (toolchain.root / "bin" / name, toolchain.clang.with_name(name)):
            if toolchain.linked_root:
                path.unlink(missing_ok=True)
                path.symlink_to(directory / name)
            elif path.exists():
                to_mount[path.resolve()] = directory / name
    return to_mount


def show_targets_to_torch(targets: Sequence[Target], site_packages: Path) -> None:
    """Make `torch.cuda` report one GPU for each target, in the venv that has `site_packages`."""
    gpus = [_device_properties(target) for target in targets]
    inject("hipbuild_torch_gpus", target="torch", settings=gpus, site_packages=site_packages)


def install_fake_cuda(directory: Path) -> None:
    """Create a fake CUDA toolkit that only reports a version, for scripts that require one."""
    (directory / "bin").mkdir(parents=True, exist_ok=True)
    files.write_script(directory / "bin/nvcc", _FAKE_NVCC)
    (directory / "version.txt").write_text(f"CUDA Version {_FAKE_CUDA_VERSION}\n")


def _device_properties(target: Target) -> dict[str, object]:
    """Return the torch device properties that can be derived from a target."""
    name, entry = _representative(target)
    properties: dict[str, object] = {"name": _marketing_name(target), "gcnArchName": str(target)}
    if not Target(name).is_generic:
        # HIP derives the compute capability from the name: gfx90a is 9.0, and gfx1151 is 11.5.
        properties["major"], properties["minor"], _ = Target(name).version
    if entry:
        properties |= {
            "warp_size": entry.wavefront,
            "shared_memory_per_block": entry.lds_kb * 1024,
            "max_threads_per_multi_processor": entry.waves * entry.simds * entry.wavefront,
        }
    return properties


def _representative(target: Target) -> tuple[str, Processor | None]:
    """Return the processor to report for a target, and its hardware data if known.

    For a generic target such as gfx11-generic, this is one member of the family.
    """
    family = members_of(target) if is_listed(target.processor) else []
    # Code for a generic target must fit the member of its family with the least shared memory.
    name = min(family, key=lambda member: processors()[member].lds_kb, default=target.processor)
    return name, processors().get(name)


def _marketing_name(target: Target) -> str:
    _, entry = _representative(target)
    return f"AMD {entry.products[0] if entry and entry.products else target.processor}"


def _rocminfo(targets: Sequence[Target]) -> str:
    """Return output in rocminfo's format, with the fields that can be derived from the targets."""
    agents = [_rows({"Name": "CPU", "Vendor Name": "CPU", "Node": 0, "Device Type": "CPU"})]
    agents += [_gpu(target, node) for node, target in enumerate(targets, start=1)]
    lines = ["ROCk module is loaded", "=" * 10, "HSA Agents", "=" * 10]
    for number, rows in enumerate(agents, start=1):
        lines += ["*" * 7, f"Agent {number}", "*" * 7, *rows]
    return "".join(f"{line:<24}\n" for line in [*lines, "*** Done ***"])


def _gpu(target: Target, node: int) -> list[str]:
    _, entry = _representative(target)
    name = _marketing_name(target)
    identity = {"Name": target.processor, "Marketing Name": name, "Vendor Name": "AMD"}
    role = {"Feature": "KERNEL_DISPATCH", "Node": node, "Device Type": "GPU"}
    isa = _rows({"Name": f"amdgcn-amd-amdhsa--{target}"}, depth=3)
    return [
        *_rows(identity | role),
        *(_limits(entry) if entry else ()),
        "  ISA Info:",
        "    ISA 1",
        *isa,
    ]


def _limits(entry: Processor) -> list[str]:
    waves = entry.waves * entry.simds
    sizes = {
        "Wavefront Size": entry.wavefront,
        "Workgroup Max Size": 1024,
        "Max Waves Per CU": waves,
        "Max Work-item Per CU": waves * entry.wavefront,
    }
    lds = {"Segment": "GROUP", "Size": f"{entry.lds_kb}({entry.lds_kb:#x}) KB"}
    return [
        *_rows({"SIMDs per CU": entry.simds}),
        *_rows({name: f"{size}({size:#x})" for name, size in sizes.items()}),
        *("  Pool Info:", "    Pool 1", *_rows(lds, depth=3)),
    ]


def _rows(fields: Mapping[str, object], depth: int = 1) -> list[str]:
    return [f"{'  ' * depth}{f'{name}:':<25}{value!s:<35}" for name, value in fields.items()]
