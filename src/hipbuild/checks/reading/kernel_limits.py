"""Find kernels that exceed their GPU's resources. The runtime loads them without an error."""

import math
from collections.abc import Iterator

from hipbuild.checks.artifact import Reading
from hipbuild.checks.result import Check, verdict
from hipbuild.gpu.binaries.code_object import CodeObject, Kernel
from hipbuild.gpu.targets.catalog import Processor, is_listed, processors
from hipbuild.gpu.targets.compatibility import members_of

_SIMDS_PER_WORKGROUP = 4


def check_kernel_limits(reading: Reading) -> Check | None:
    """Find kernels that need more LDS or more vector registers than their target has.

    Such a kernel can never be launched.
    """
    problems = [
        f"{kernel.name} in {binary.name} cannot be launched on {code.target}: {reason}"
        for binary in reading.artifact.in_use
        for code in binary.code_objects
        if is_listed(code.target.processor)
        for reason, kernel in _exceeded_limits(code)
    ]
    return verdict("kernel-limits", problems, "") if problems else None


def _exceeded_limits(code: CodeObject) -> Iterator[tuple[str, Kernel]]:
    # Generic code must run on the smallest GPU in its family.
    family = [processors()[name] for name in members_of(code.target)]
    gpu = min(family, key=lambda member: (member.lds_kb, member.registers))
    for kernel in code.kernels:
        registers = _registers_for(kernel, gpu)
        if kernel.lds_bytes > gpu.lds_kb * 1024:
            yield (
                f"it uses {kernel.lds_bytes} bytes of LDS, but the limit is {gpu.lds_kb * 1024}",
                kernel,
            )
        elif kernel.vgprs > registers:
            yield f"it uses {kernel.vgprs} vector registers, but the limit is {registers}", kernel


def _registers_for(kernel: Kernel, gpu: Processor) -> int:
    """Return how many vector registers a kernel may use on `gpu`, in its smallest workgroup."""
    lanes = kernel.wavefront_size or gpu.wavefront
    waves = math.ceil(math.prod(kernel.required_workgroup) / lanes)
    waves_per_simd = max(1, math.ceil(waves / _SIMDS_PER_WORKGROUP))
    return min(gpu.addressable, gpu.registers * gpu.wavefront // lanes // waves_per_simd)
