"""Which code runs on which GPU, by the rules of the HIP runtime."""

import itertools
from collections.abc import Collection
from dataclasses import dataclass

from hipbuild.gpu.targets.catalog import processors
from hipbuild.gpu.targets.target import Target

OVERRIDE_VARIABLE = "HSA_OVERRIDE_GFX_VERSION"


def may_run(code: Target, gpu: Target) -> bool:
    """Tell whether code can run on a GPU. A feature that either leaves out counts as fitting."""
    entry = processors().get(gpu.processor)
    states = dict(gpu.features)
    generic = entry.generic if entry else None
    features_agree = all(states.get(name, on) == on for name, on in code.features)
    return code.processor in (gpu.processor, generic) and features_agree


def modes_of(gpu: Target) -> list[Target]:
    """Return `gpu` with every feature set, in each way that its id leaves open."""
    entry = processors().get(gpu.processor)
    given = dict(gpu.features)
    names = sorted({*given, *(entry.features if entry else ("sramecc", "xnack"))})
    choices = ([given[name]] if name in given else [False, True] for name in names)
    return [
        Target(gpu.processor, tuple(zip(names, states, strict=True)))
        for states in itertools.product(*choices)
    ]


def code_for(gpu: Target, held: Collection[Target]) -> list[Target]:
    """Return what the runtime would choose from: a processor's own code, then generic code."""
    fitting = [code for code in held if may_run(code, gpu)]
    return sorted(fitting, key=lambda code: (code.processor != gpu.processor, code))


def chosen_code(gpus: Collection[Target], held: Collection[Target]) -> set[Target]:
    """Return the code that the runtime would choose for these GPUs, or with no GPU all of it."""
    return {code for gpu in gpus for code in code_for(gpu, held)[:1]} if gpus else set(held)


def members_of(target: Target) -> list[str]:
    """Return the processors that a target stands for: several if it is generic."""
    members = [name for name, entry in processors().items() if entry.generic == target.processor]
    return members or [target.processor]


def may_pass_for(gpu: Target, other: Target) -> bool:
    """Tell whether a GPU can run the code of another processor."""
    # A Radeon runs the code of its family up to its own generation. Older GPUs differ more.
    own, theirs = (processors().get(target.processor) for target in (gpu, other))
    if other.processor in (gpu.processor, own.sibling if own else None):
        return True
    if not (own and theirs):
        return False
    is_radeon_family = own.generic == theirs.generic and gpu.processor < "gfx2"
    return is_radeon_family and other.processor[:-1] <= gpu.processor[:-1]


@dataclass(frozen=True)
class Sibling:
    """A processor that a GPU can pass for."""

    target: Target

    @property
    def version(self) -> str:
        """The override's value, which has in decimal what the name has in hexadecimal."""
        return ".".join(map(str, self.target.version))

    @property
    def setting(self) -> str:
        """The override as one would type it in a shell."""
        return f"{OVERRIDE_VARIABLE}={self.version}"


def sibling_of(gpu: Target) -> Sibling | None:
    """Return the processor that the table says a GPU can pass for, if any."""
    entry = processors().get(gpu.processor)
    return Sibling(Target(entry.sibling, gpu.features)) if entry and entry.sibling else None
