"""Choose the ROCm for a build: by the user's word, else by torch, else by the machine."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from hipbuild.base import events
from hipbuild.base.errors import HipbuildError, MissingError, suggest
from hipbuild.base.settings.model import Settings
from hipbuild.recipe.model import Requires
from hipbuild.recipe.resolve import hip_meets
from hipbuild.rocm.interpreter import Interpreter
from hipbuild.rocm.toolchain.candidate import Candidate
from hipbuild.rocm.toolchain.debian.pins import load_pins
from hipbuild.rocm.toolchain.inventory import candidates_for
from hipbuild.rocm.toolchain.model import Toolchain
from hipbuild.rocm.torch.hip import TorchHip


@dataclass(frozen=True, kw_only=True)
class ToolchainNeeds:
    """What a build asks of its toolchain."""

    recipe: str
    requires: Callable[[Candidate], Requires]
    """By HIP version, on which a recipe's conditions may depend."""
    torch: TorchHip | None
    trial: Callable[[Toolchain], None]
    dry_run: bool


@dataclass(frozen=True)
class ToolchainChoice:
    """The chosen toolchain, and why it was chosen."""

    candidate: Candidate
    reason: str

    def __str__(self) -> str:
        return f"{self.candidate}: {self.reason}"


def choose_toolchain(
    settings: Settings, interpreter: Interpreter, demands: ToolchainNeeds
) -> ToolchainChoice:
    """Return the best ROCm that fits, with no download. One on disk must pass its trial."""
    candidates = candidates_for(settings, interpreter.scripts_dir)
    if demands.torch:
        candidates = _with_hip_major(candidates, demands.torch, asked=settings.rocm)
    ranked = sorted(candidates, key=lambda candidate: _rank(candidate, demands))
    for candidate in ranked:
        try:
            _check_fit(candidate, demands)
            break
        except HipbuildError as refusal:
            if candidate is ranked[-1]:
                raise
            events.note(f"passed over: {refusal.message}")
    return ToolchainChoice(candidate, _reason(candidate, settings, demands))


def _with_hip_major(
    candidates: Sequence[Candidate], torch: TorchHip, asked: str | None
) -> list[Candidate]:
    if fitting := [candidate for candidate in candidates if candidate.hip.major == torch.major]:
        return fitting
    release = f"{torch.major}.{'x' if torch.minor is None else torch.minor}"
    have = ", ".join(dict.fromkeys(f"{c.hip.major}.{c.hip.minor}" for c in candidates))
    image = f"rocm/dev-ubuntu-22.04:{release}-complete"
    in_image = f" Or build in AMD's image: --image {image}." if torch.major < 7 else ""
    holder = f"--rocm {asked} has" if asked else "the toolchains here have"
    raise MissingError(
        "no-fitting-toolchain",
        f"{torch}, and {holder} HIP {have}",
        hint=f"install or load ROCm {release}, then add: --rocm /opt/rocm-{release} (or wherever "
        f"it is).{in_image} To build for another torch, or for none, use --python.",
    )


def _rank(candidate: Candidate, demands: ToolchainNeeds) -> tuple[bool, bool, int]:
    # What needs no download comes first. Then torch's own release, an older one, a newer one.
    downloads = candidate.download_size(demands.requires(candidate).components) > 0
    if not demands.torch or demands.torch.minor is None:
        return downloads, False, 0
    gap = candidate.hip.minor - demands.torch.minor
    return downloads, gap > 0, abs(gap)


def _check_fit(candidate: Candidate, demands: ToolchainNeeds) -> None:
    requires = demands.requires(candidate)
    if not hip_meets(candidate.hip, requires.hip):
        but_torch = f"; but {demands.torch}" if demands.torch else ""
        raise MissingError(
            "no-fitting-toolchain",
            f"{demands.recipe} needs HIP {requires.hip}, which {candidate} is not",
            hint=f"name such a ROCm with --rocm{but_torch}",
        )
    if missing := candidate.lacks(requires.components):
        raise MissingError(
            "missing-component",
            f"{demands.recipe} needs {', '.join(missing)}, which {candidate} lacks",
            hint=_cure_for_missing(missing, candidate),
        )
    if candidate.state == "ready" or (candidate.state == "moved" and not demands.dry_run):
        demands.trial(candidate.provide(()))


def _cure_for_missing(missing: Sequence[str], candidate: Candidate) -> str:
    pins = load_pins()
    if unknown := [name for name in missing if name not in pins.components]:
        close = suggest(unknown[0], pins.components)
        return f"name a ROCm that has {unknown[0]} with --rocm; else, {close}"
    if candidate.origin == "shared":
        flags = " ".join(f"--component {name}" for name in missing)
        return f"have its owner run: hipbuild toolchain install {flags}"
    return f"install their development packages, or use the managed ROCm: --rocm {pins.rocm}"


def _reason(candidate: Candidate, settings: Settings, demands: ToolchainNeeds) -> str:
    if settings.rocm:
        return f"--rocm or the settings name {settings.rocm}"
    if demands.torch:
        return str(demands.torch)
    if candidate.origin in ("managed", "shared"):
        return "this machine has no other ROCm that fits"
    return f"it was found by {candidate.origin}"
