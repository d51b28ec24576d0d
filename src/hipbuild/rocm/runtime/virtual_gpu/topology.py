"""Describe virtual GPUs in the format of the driver's /sys/class/kfd/kfd/topology."""

import os
from collections.abc import Sequence
from pathlib import Path

from hipbuild.gpu.targets.catalog import processors
from hipbuild.gpu.targets.target import Target

_MEMORY_BYTES = 16 << 30
_DOORBELL_TYPE_2 = 2 << 12  # The only kind that the runtime accepts.
_SRAM_ECC = 1 << 26
_COMPUTE_UNITS = 8  # Fewer than any real card has, since each one costs memory.
_PCI_EXPRESS = 2


def write_topology(directory: Path, gpus: Sequence[Target]) -> None:
    """Describe the CPU and `gpus` in `directory`, as the GPU driver would in sysfs."""
    _write(directory / "system_properties", platform_oem=0, platform_id=0, platform_rev=0)
    (directory / "generation_id").write_text("1\n")
    cpu = {"cpu_cores_count": os.cpu_count() or 1, "simd_count": 0}
    _write_node(directory, 0, cpu, neighbours=range(1, len(gpus) + 1))
    for node, gpu in enumerate(gpus, start=1):
        _write_node(directory, node, _properties_of(gpu, node), neighbours=[0])


def _properties_of(gpu: Target, node: int) -> dict[str, int]:
    entry, (major, minor, step) = processors()[gpu.processor], gpu.version
    has_ecc = "sramecc" in entry.features and dict(gpu.features).get("sramecc", True)
    return {
        "gfx_target_version": major * 10000 + minor * 100 + step,
        "vendor_id": 0x1002,
        "device_id": 0xFFFF,  # A known id would override gfx_target_version.
        "location_id": node << 8,
        "capability": _DOORBELL_TYPE_2 | (_SRAM_ECC if has_ecc else 0),
        "wave_front_size": entry.wavefront,
        "max_waves_per_simd": entry.waves,
        "lds_size_in_kb": entry.lds_kb,
        "simd_count": _COMPUTE_UNITS * entry.simds,
        "simd_per_cu": entry.simds,
        "cu_per_simd_array": _COMPUTE_UNITS,
        "array_count": 1,
        "simd_arrays_per_engine": 1,
        "max_slots_scratch_cu": 32,
        "num_cp_queues": 24,
        "fw_version": 1000,
        "max_engine_clk_fcompute": 1700,
        "drm_render_minor": 256 - node,
    }


def _write_node(
    directory: Path, node: int, properties: dict[str, int], neighbours: Sequence[int]
) -> None:
    node_dir = directory / "nodes" / str(node)
    counts = {"mem_banks_count": 1, "caches_count": 2, "io_links_count": len(neighbours)}
    _write(node_dir / "properties", **counts, **properties)
    (node_dir / "gpu_id").write_text(f"{node + 1 if node else 0}\n")
    heap = 1 if node else 0
    _write(
        node_dir / "mem_banks/0/properties", heap_type=heap, size_in_bytes=_MEMORY_BYTES, width=64
    )
    for link, other in enumerate(neighbours):
        ends = {"node_from": node, "node_to": other}
        _write(
            node_dir / f"io_links/{link}/properties", type=_PCI_EXPRESS, **ends, weight=20, flags=1
        )
    for level, kilobytes in ((1, 16), (2, 4096)):
        cache = node_dir / f"caches/{level - 1}/properties"
        _write(cache, level=level, size=kilobytes, cache_line_size=64, type=9)


def _write(path: Path, **properties: int) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(f"{key} {value}\n" for key, value in properties.items()))
