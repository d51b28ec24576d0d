"""List a machine's GPUs, and choose which of an artifact's GPU targets to test on each."""

from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import msgspec

from hipbuild.checks.machine import Machine
from hipbuild.checks.process_result import CheckProcessResult
from hipbuild.gpu.binaries.bundle import SPIRV
from hipbuild.gpu.targets.compatibility import OVERRIDE_VARIABLE, code_for, sibling_of
from hipbuild.gpu.targets.target import Target
from hipbuild.rocm.runtime.model import Runtime

T = TypeVar("T")


class Gpu(msgspec.Struct, frozen=True, kw_only=True):
    """A GPU's properties, as reported by hipbuild's GPU test program, `hip_probe`."""

    index: int
    name: str
    target: str
    pci: str
    compute_units: int
    wavefront_size: int
    memory_bytes: int


@dataclass(frozen=True)
class GpuAssignment:
    """A GPU, paired with the artifact's target that is tested on it."""

    index: int
    gpu: Target
    """The GPU's architecture as HIP reports it, after any HSA_OVERRIDE_GFX_VERSION."""
    target: Target
    override: str | None
    """The value of HSA_OVERRIDE_GFX_VERSION, if one is used."""

    def variables(self, machine: Machine) -> dict[str, str]:
        """Return the environment variables that hide every other GPU, so that this one is GPU 0.

        Otherwise an earlier GPU that the library has no code for, often an integrated one, would
        stop HIP from loading the code for this GPU.
        """
        names = ("HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES")
        # If either variable is already set, `index` is a position in its list.
        visible = next(filter(None, map(machine.variables.get, names)), "").split(",")
        device_id = "".join(visible[self.index : self.index + 1]).strip()
        visibility = dict.fromkeys(names, device_id or str(self.index))
        return visibility | ({OVERRIDE_VARIABLE: self.override} if self.override else {})

    def __str__(self) -> str:
        override = f" with {OVERRIDE_VARIABLE}={self.override}" if self.override else ""
        return f"GPU {self.index}{override}"


class GpuList(msgspec.Struct, frozen=True):
    """The output of remote/list_gpus.py: the HIP version, the GPUs and the path of libamdhip64."""

    hip: tuple[int, int]
    targets: list[str]
    library: str


def list_gpus(machine: Machine, runtime: Runtime) -> tuple[GpuList | None, CheckProcessResult]:
    """Return the GPUs that `runtime` detects, and the result of the process that listed them."""
    library = runtime.library_elsewhere or runtime.hip_library
    process = machine.run([*machine.script("list_gpus.py"), str(library)], under=runtime)
    return printed(process, GpuList) if process.status == "passed" else None, process


def hip_library_on(node: Machine, soname: str, runtime_paths: Sequence[str]) -> Path | None:
    """Return the path of the HIP library on `node`, or None if no HIP library there sees a GPU."""
    for library in (soname, *(f"{directory}/{soname}" for directory in runtime_paths)):
        if found := printed(node.run([*node.script("list_gpus.py"), library]), GpuList):
            return Path(found.library)
    return None


def assign_targets(
    gpus: Sequence[Target], targets: Collection[Target], machine: Machine
) -> list[GpuAssignment]:
    """Pair each GPU with the one of `targets` that it would run. Omit GPUs that can run none.

    A GPU with no code of its own falls back on SPIR-V, and then on a similar GPU's code with
    HSA_OVERRIDE_GFX_VERSION. If `targets` is empty, every GPU is paired with its own architecture.
    """
    override = machine.variables.get(OVERRIDE_VARIABLE) or None
    assignments = []
    for index, gpu in enumerate(gpus):
        sibling = None if override else sibling_of(gpu)
        if code := code_for(gpu, targets):
            assignments.append(GpuAssignment(index, gpu, code[0], override))
        elif not targets or SPIRV in targets:
            target = SPIRV if targets else Target(gpu.processor)
            assignments.append(GpuAssignment(index, gpu, target, override))
        elif sibling and (code := code_for(sibling.target, targets)):
            assignments.append(GpuAssignment(index, sibling.target, code[0], sibling.version))
    return assignments


def printed(process: CheckProcessResult, json_type: type[T]) -> T | None:
    """Decode the first line of a process's stdout that is valid JSON for `json_type`, if any."""
    for line in process.stdout.splitlines():
        with suppress(msgspec.DecodeError):
            return msgspec.json.decode(line, type=json_type)
    return None
