"""Find the GPUs of a machine, and choose the code to try on each."""

from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import msgspec

from hipbuild.checks.machine import Machine
from hipbuild.checks.ran import Ran
from hipbuild.gpu.binaries.bundle import SPIRV
from hipbuild.gpu.targets.compatibility import OVERRIDE_VARIABLE, code_for, sibling_of
from hipbuild.gpu.targets.target import Target
from hipbuild.rocm.runtime.model import Runtime

T = TypeVar("T")


class Gpu(msgspec.Struct, frozen=True, kw_only=True):
    """A GPU, as the probe describes it."""

    index: int
    name: str
    target: str
    pci: str
    compute_units: int
    wavefront_size: int
    memory_bytes: int


@dataclass(frozen=True, kw_only=True)
class Seat:
    """A GPU, and the target that is tried on it."""

    index: int
    gpu: Target
    """As the runtime sees it, and so after an override."""
    target: Target
    override: str | None

    def variables(self, machine: Machine) -> dict[str, str]:
        """Return the variables that make this GPU the only visible one, and so GPU 0.

        HIP stops loading a bundle at the first GPU that has no code in it, often an integrated one.
        """
        names = ("HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES")
        # HIP counts from the list that is already set, by either of its names.
        visible = next(filter(None, map(machine.variables.get, names)), "").split(",")
        own = "".join(visible[self.index : self.index + 1]).strip()
        alone = dict.fromkeys(names, own or str(self.index))
        return alone | ({OVERRIDE_VARIABLE: self.override} if self.override else {})

    def __str__(self) -> str:
        override = f" with {OVERRIDE_VARIABLE}={self.override}" if self.override else ""
        return f"GPU {self.index}{override}"


class GpuList(msgspec.Struct, frozen=True):
    """What remote/list_gpus.py prints: a runtime's version, its GPUs and its library."""

    hip: tuple[int, int]
    targets: list[str]
    library: str


def list_gpus(machine: Machine, runtime: Runtime) -> tuple[GpuList | None, Ran]:
    """Ask a runtime for its GPUs. Return them, and how the program ended that asked."""
    library = runtime.library_elsewhere or runtime.hip_library
    ran = machine.run([*machine.script("list_gpus.py"), str(library)], under=runtime)
    return printed(ran, GpuList) if ran.status == "passed" else None, ran


def hip_library_on(node: Machine, soname: str, runtime_paths: Sequence[str]) -> Path | None:
    """Return the HIP library that the node's loader finds, if that one has a GPU."""
    for library in (soname, *(f"{folder}/{soname}" for folder in runtime_paths)):
        if found := printed(node.run([*node.script("list_gpus.py"), library]), GpuList):
            return Path(found.library)
    return None


def seats_for(gpus: Sequence[Target], targets: Collection[Target], machine: Machine) -> list[Seat]:
    """Pair each GPU with its code, or its sibling's. With no `targets`, every GPU has a seat."""
    override = machine.variables.get(OVERRIDE_VARIABLE) or None
    seats = []
    for index, gpu in enumerate(gpus):
        sibling = None if override else sibling_of(gpu)
        if code := code_for(gpu, targets):
            seats.append(Seat(index=index, gpu=gpu, target=code[0], override=override))
        elif not targets or SPIRV in targets:
            target = SPIRV if targets else Target(gpu.processor)
            seats.append(Seat(index=index, gpu=gpu, target=target, override=override))
        elif sibling and code_for(sibling.target, targets):
            target = code_for(sibling.target, targets)[0]
            seat = Seat(index=index, gpu=sibling.target, target=target, override=sibling.version)
            seats.append(seat)
    return seats


def printed(ran: Ran, kind: type[T]) -> T | None:
    """Return the JSON of this kind that a program printed, among whatever its runtime logged."""
    for line in ran.stdout.splitlines():
        with suppress(msgspec.DecodeError):
            return msgspec.json.decode(line, type=kind)
    return None
