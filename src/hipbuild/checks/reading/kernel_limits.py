"""Can each kernel be launched at all? The runtime loads one that its GPU has no room for."""

import math
from collections.abc import Iterator

from hipbuild.checks.artifact import Reading
from hipbuild.checks.result import Check, verdict
from hipbuild.gpu.binaries.code_object import CodeObject, Kernel
from hipbuild.gpu.targets.catalog import Processor, is_listed, processors
from hipbuild.gpu.targets.compatibility import members_of

_SIMDS_FOR_A_WORKGROUP = 4


def check_kernel_limits(reading: Reading) -> Check | None:
    """Find kernels that need more LDS or more vector registers than their target has.

    Such a kernel can never be launched.
    """
    faults = [
        f"{kernel.name} in {binary.name} cannot be launched on {code.target}: {excess}"
        for binary in reading.artifact.in_use
        for code in binary.code_objects
        if is_listed(code.target.processor)
        for excess, kernel in _excesses(code)
    ]
    return verdict("kernel-limits", faults, "") if faults else None


def _excesses(code: CodeObject) -> Iterator[tuple[str, Kernel]]:
    # Generic code must fit the smallest of its family.
    family = [processors()[name] for name in members_of(code.target)]
    gpu = min(family, key=lambda member: (member.lds_kb, member.registers))
    for kernel in code.kernels:
        registers = _registers_for(kernel, gpu)
        if kernel.lds_bytes > gpu.lds_kb * 1024:
            yield f"it needs {kernel.lds_bytes} bytes of LDS, of {gpu.lds_kb * 1024}", kernel
        elif kernel.vgprs > registers:
            yield f"it needs {kernel.vgprs} vector registers, of {registers}", kernel


def _registers_for(kernel: Kernel, gpu: Processor) -> int:
    """Return how many each wave can have, in the smallest workgroup that the kernel allows."""
    lanes = kernel.wavefront_size or gpu.wavefront
    waves = math.ceil(math.prod(kernel.required_workgroup) / lanes)
    waves_of_a_simd = max(1, math.ceil(waves / _SIMDS_FOR_A_WORKGROUP))
    return min(gpu.addressable, gpu.registers * gpu.wavefront // lanes // waves_of_a_simd)
