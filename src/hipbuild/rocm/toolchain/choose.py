"""Choose the ROCm for a build, based on `--rocm`, then on torch, then on what is installed."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from hipbuild.base import events
from hipbuild.base.errors import HipbuildError, MissingError, suggest
from hipbuild.base.settings.model import Settings
from hipbuild.recipe.model import Requires
from hipbuild.recipe.resolve import hip_satisfies
from hipbuild.rocm.interpreter import Interpreter
from hipbuild.rocm.toolchain.candidate import Candidate
from hipbuild.rocm.toolchain.debian.pins import load_pins
from hipbuild.rocm.toolchain.inventory import candidates_for
from hipbuild.rocm.toolchain.model import Toolchain
from hipbuild.rocm.torch.hip import TorchHip


@dataclass(frozen=True, kw_only=True)
class ToolchainNeeds:
    """A build's requirements on its toolchain."""

    recipe: str
    requires: Callable[[Candidate], Requires]
    """Return the recipe's `[requires]` table for a toolchain. It can vary by HIP version."""
    torch: TorchHip | None
    self_test: Callable[[Toolchain], None]
    dry_run: bool


@dataclass(frozen=True)
class ToolchainChoice:
    """The chosen toolchain, and why it was chosen."""

    candidate: Candidate
    reason: str

    def __str__(self) -> str:
        return f"{self.candidate}: {self.reason}"


def choose_toolchain(
    settings: Settings, interpreter: Interpreter, needs: ToolchainNeeds
) -> ToolchainChoice:
    """Return the best ROCm toolchain that meets `needs`, without downloading anything.

    A toolchain that is already installed must also be able to compile a test kernel.
    """
    candidates = candidates_for(settings, interpreter.scripts_dir)
    if needs.torch:
        candidates = _with_hip_major(candidates, needs.torch, asked=settings.rocm)
    ranked = sorted(candidates, key=lambda candidate: _rank(candidate, needs))
    for candidate in ranked:
        try:
            _check_compatible(candidate, needs)
            break
        except HipbuildError as error:
            if candidate is ranked[-1]:
                raise
            events.note(f"skipping a toolchain: {error.message}")
    return ToolchainChoice(candidate, _reason(candidate, settings, needs))


def _with_hip_major(
    candidates: Sequence[Candidate], torch: TorchHip, asked: str | None
) -> list[Candidate]:
    if compatible := [candidate for candidate in candidates if candidate.hip.major == torch.major]:
        return compatible
    release = f"{torch.major}.{'x' if torch.minor is None else torch.minor}"
    available = ", ".join(dict.fromkeys(f"{c.hip.major}.{c.hip.minor}" for c in candidates))
    image = f"rocm/dev-ubuntu-22.04:{release}-complete"
    in_image = f" Or build in AMD's image: --image {image}." if torch.major < 7 else ""
    subject = f"--rocm {asked} has" if asked else "the available toolchains have"
    raise MissingError(
        "no-fitting-toolchain",
        f"{torch}, but {subject} HIP {available}",
        hint=f"install or load ROCm {release}, then add: --rocm /opt/rocm-{release} (or wherever "
        f"it is).{in_image} To build for another torch, or for none, use --python.",
    )


def _rank(candidate: Candidate, needs: ToolchainNeeds) -> tuple[bool, bool, int]:
    # Prefer a toolchain that needs no download. Then prefer torch's version, then older, then
    # newer.
    downloads = candidate.download_size(needs.requires(candidate).components) > 0
    if not needs.torch or needs.torch.minor is None:
        return downloads, False, 0
    gap = candidate.hip.minor - needs.torch.minor
    return downloads, gap > 0, abs(gap)


def _check_compatible(candidate: Candidate, needs: ToolchainNeeds) -> None:
    requires = needs.requires(candidate)
    if not hip_satisfies(candidate.hip, requires.hip):
        but_torch = f"; but {needs.torch}" if needs.torch else ""
        raise MissingError(
            "no-fitting-toolchain",
            f"{needs.recipe} needs HIP {requires.hip}, but the toolchain is {candidate}",
            hint=f"specify a compatible ROCm with --rocm{but_torch}",
        )
    if missing := candidate.unavailable_components(requires.components):
        raise MissingError(
            "missing-component",
            f"{needs.recipe} needs {', '.join(missing)}, which {candidate} does not have",
            hint=_hint_for_missing(missing, candidate),
        )
    if candidate.state == "ready" or (candidate.state == "moved" and not needs.dry_run):
        needs.self_test(candidate.provide(()))


def _hint_for_missing(missing: Sequence[str], candidate: Candidate) -> str:
    pins = load_pins()
    if unknown := [name for name in missing if name not in pins.components]:
        suggestion = suggest(unknown[0], pins.components)
        return f"specify a ROCm that has {unknown[0]} with --rocm; otherwise, {suggestion}"
    if candidate.origin == "shared":
        flags = " ".join(f"--component {name}" for name in missing)
        return f"ask its owner to run: hipbuild toolchain install {flags}"
    return f"install their development packages, or use the managed ROCm: --rocm {pins.rocm}"


def _reason(candidate: Candidate, settings: Settings, needs: ToolchainNeeds) -> str:
    if settings.rocm:
        return f"--rocm or the settings specify {settings.rocm}"
    if needs.torch:
        return str(needs.torch)
    if candidate.origin in ("managed", "shared"):
        return "hipbuild's own ROCm, the default without a compatible system ROCm"
    return f"it was found by {candidate.origin}"
