"""Which device code runs on which GPU, following the rules of the HIP runtime."""

import itertools
from collections.abc import Collection
from dataclasses import dataclass

from hipbuild.gpu.targets.catalog import processors
from hipbuild.gpu.targets.target import Target

OVERRIDE_VARIABLE = "HSA_OVERRIDE_GFX_VERSION"


def may_run(code: Target, gpu: Target) -> bool:
    """Return whether code compiled for the target `code` can run on `gpu`.

    A feature such as xnack is compatible if both sides agree, or if either leaves it unspecified.
    """
    entry = processors().get(gpu.processor)
    states = dict(gpu.features)
    generic = entry.generic if entry else None
    features_agree = all(states.get(name, on) == on for name, on in code.features)
    return code.processor in (gpu.processor, generic) and features_agree


def modes_of(gpu: Target) -> list[Target]:
    """Return every combination of feature settings that `gpu` could be running with.

    For example, gfx90a:xnack+ gives gfx90a:sramecc-:xnack+ and gfx90a:sramecc+:xnack+.
    """
    entry = processors().get(gpu.processor)
    given = dict(gpu.features)
    names = sorted({*given, *(entry.features if entry else ("sramecc", "xnack"))})
    choices = ([given[name]] if name in given else [False, True] for name in names)
    return [
        Target(gpu.processor, tuple(zip(names, states, strict=True)))
        for states in itertools.product(*choices)
    ]


def code_for(gpu: Target, available: Collection[Target]) -> list[Target]:
    """Return the `available` targets whose code runs on `gpu`, in HIP's order of preference.

    Targets for the exact architecture come before generic ones, such as gfx11-generic.
    """
    compatible = [code for code in available if may_run(code, gpu)]
    return sorted(compatible, key=lambda code: (code.processor != gpu.processor, code))


def chosen_code(gpus: Collection[Target], available: Collection[Target]) -> set[Target]:
    """Return the `available` targets that HIP would load for `gpus`, or all if `gpus` is empty."""
    return (
        {code for gpu in gpus for code in code_for(gpu, available)[:1]} if gpus else set(available)
    )


def members_of(target: Target) -> list[str]:
    """Return the GPU architectures that a target covers: several for gfx11-generic, else one."""
    members = [name for name, entry in processors().items() if entry.generic == target.processor]
    return members or [target.processor]


def can_run_code_for(gpu: Target, other: Target) -> bool:
    """Return whether `gpu` can run code for `other`, if HSA_OVERRIDE_GFX_VERSION makes it try."""
    # From gfx10 on, a GPU runs code for its own family, from the same or an earlier generation.
    # Older GPUs differ too much for that. As strings, only gfx10 and later sort before "gfx2".
    gpu_entry, other_entry = (processors().get(target.processor) for target in (gpu, other))
    if other.processor in (gpu.processor, gpu_entry.sibling if gpu_entry else None):
        return True
    if not (gpu_entry and other_entry):
        return False
    is_radeon_family = gpu_entry.generic == other_entry.generic and gpu.processor < "gfx2"
    return is_radeon_family and other.processor[:-1] <= gpu.processor[:-1]


@dataclass(frozen=True)
class Sibling:
    """Another architecture whose code a GPU can run if HSA_OVERRIDE_GFX_VERSION is set."""

    target: Target

    @property
    def version(self) -> str:
        """The HSA_OVERRIDE_GFX_VERSION value for this architecture, such as 9.0.10 for gfx90a."""
        return ".".join(map(str, self.target.version))

    @property
    def setting(self) -> str:
        """The override as a shell assignment, such as `HSA_OVERRIDE_GFX_VERSION=10.3.0`."""
        return f"{OVERRIDE_VARIABLE}={self.version}"


def sibling_of(gpu: Target) -> Sibling | None:
    """Return another architecture whose code `gpu` can run, if targets.toml lists one."""
    entry = processors().get(gpu.processor)
    return Sibling(Target(entry.sibling, gpu.features)) if entry and entry.sibling else None
