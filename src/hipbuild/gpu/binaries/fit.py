"""Will this run on my GPU?"""

from collections.abc import Sequence
from typing import Literal

import msgspec

from hipbuild.base.wording import listed
from hipbuild.gpu.binaries.binary import Binary
from hipbuild.gpu.binaries.bundle import SPIRV
from hipbuild.gpu.targets.compatibility import code_for, modes_of, sibling_of
from hipbuild.gpu.targets.target import Target, names_of

_Runs = Literal["yes", "depends", "unknown", "partly", "no"]

_WORST_FIRST: tuple[_Runs, ...] = ("no", "partly", "unknown", "depends", "yes")


class Fit(msgspec.Struct, frozen=True):
    """Whether there is code for a GPU. `depends` and `unknown` say on what, in `reason`."""

    gpu: str
    runs: _Runs
    reason: str

    @property
    def lacks_code(self) -> bool:
        """Whether some or all of the code for the GPU is certainly missing."""
        return self.runs in ("no", "partly")


def fit_of_file(binary: Binary, gpu: Target) -> Fit:
    """Tell whether one file has code for a GPU."""
    if binary.fault:
        return Fit(str(gpu), "unknown", f"it cannot be read: {binary.fault}")
    if binary.is_for_windows:
        return Fit(str(gpu), "no", "it is built for Windows")
    if binary.has_external_code:
        return Fit(str(gpu), "unknown", "its device code is external, in kpack files")
    if binary.has_unlinked_code and not binary.targets:
        return Fit(str(gpu), "unknown", "its device code is not linked yet")
    if binary.is_loose:
        return _fit([binary.targets] if binary.targets else [], gpu)
    registered = [bundle.targets for bundle in binary.bundles if bundle.targets]
    as_data = [binary.embedded_targets] if binary.embedded else []
    fit = _fit(registered or as_data, gpu)
    if fit.runs == "yes" and as_data and _fit(as_data, gpu).lacks_code:
        # Such code is often a faster path for one GPU, which the program takes only there.
        reason = f"the code that it holds as data is only for {names_of(binary.embedded_targets)}"
        return Fit(str(gpu), "depends", reason)
    return fit


def fit_of_all(binaries: Sequence[Binary], gpu: Target) -> Fit:
    """Tell whether a GPU has code in each library, and in at least one of the loose files."""
    # Loose files come one for each target.
    linked = [b for b in binaries if b.fault or (b.has_device_code and not b.is_loose)]
    fits = [(binary.name, fit_of_file(binary, gpu)) for binary in linked]
    if loose := {target for b in binaries if b.is_loose for target in b.targets}:
        fits.append(("the loose code", _fit([loose], gpu)))
    if not fits:
        return Fit(str(gpu), "no", only_for_windows(binaries) or "there is no device code")
    worst = min((fit.runs for _, fit in fits), key=_WORST_FIRST.index)
    names = [name for name, fit in fits if fit.runs == worst]
    reason = next(fit.reason for _, fit in fits if fit.runs == worst)
    if len(names) == len(fits):
        return Fit(str(gpu), worst, reason)
    if worst == "no":
        return Fit(str(gpu), "partly", f"there is no code for it in {listed(names)}")
    return Fit(str(gpu), worst, f"{listed(names)}: {reason}")


def only_for_windows(binaries: Sequence[Binary]) -> str | None:
    """Return an explanation if there is device code, but all of it is in Windows binaries."""
    names = [binary.name for binary in binaries if binary.is_for_windows]
    if not names or any(binary.has_device_code for binary in binaries):
        return None
    return f"its only device code is in {listed(names)}, which is built for Windows"


def for_another_system(platform_tag: str) -> str | None:
    """Return an explanation if Linux cannot install a wheel with this tag."""
    if platform_tag.startswith(("win", "macosx")):
        return f"its tag is {platform_tag}, so it cannot be installed on Linux"
    return None


def _fit(bundles: list[set[Target]], gpu: Target) -> Fit:
    # The runtime chooses in each bundle by itself, so each must have something.

    def lacking(mode: Target) -> int:
        return sum(not (SPIRV in held or code_for(mode, held)) for held in bundles)

    if not bundles:
        return Fit(str(gpu), "no", "there is no device code")
    modes = modes_of(gpu)
    served = [mode for mode in modes if not lacking(mode)]
    used = {next(iter(code_for(mode, held)), SPIRV) for mode in served for held in bundles}
    if SPIRV in used:
        return Fit(str(gpu), "depends", "it is SPIR-V, which the runtime must compile for the GPU")
    if served == modes:
        return Fit(str(gpu), "yes", f"it has code for {names_of(used)}")
    if served:
        return Fit(str(gpu), "depends", f"its code is only for a GPU set to {names_of(used)}")
    fewest = min(map(lacking, modes))
    if fewest < len(bundles):
        reason = f"there is no code for it in {fewest} of {len(bundles)} bundles"
        return Fit(str(gpu), "partly", reason)
    reason = f"its code is for {names_of(set().union(*bundles))}"
    sibling = sibling_of(gpu)
    if sibling and not lacking(sibling.target):
        reason += f"; with {sibling.setting} the GPU passes for {sibling.target}"
    return Fit(str(gpu), "no", reason)
