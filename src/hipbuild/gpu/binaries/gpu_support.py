"""Determine whether binaries contain device code that runs on a given GPU."""

from collections.abc import Sequence
from typing import Literal

import msgspec

from hipbuild.base.wording import format_list
from hipbuild.gpu.binaries.binary import Binary
from hipbuild.gpu.binaries.bundle import SPIRV
from hipbuild.gpu.targets.compatibility import code_for, modes_of, sibling_of
from hipbuild.gpu.targets.target import Target, format_targets

_Runs = Literal["yes", "depends", "unknown", "partly", "no"]

_WORST_FIRST: tuple[_Runs, ...] = ("no", "partly", "unknown", "depends", "yes")


class Fit(msgspec.Struct, frozen=True):
    """A verdict on whether binaries have code that runs on one GPU, with a reason for the user."""

    gpu: str
    runs: _Runs
    reason: str

    @property
    def lacks_code(self) -> bool:
        """Whether some or all of the code for the GPU is known to be missing."""
        return self.runs in ("no", "partly")


def fit_of_file(binary: Binary, gpu: Target) -> Fit:
    """Determine whether one file has code for a GPU."""
    if binary.read_error:
        return Fit(str(gpu), "unknown", f"it cannot be read: {binary.read_error}")
    if binary.is_for_windows:
        return Fit(str(gpu), "no", "it is built for Windows")
    if binary.has_external_code:
        return Fit(str(gpu), "unknown", "its device code is external, in kpack files")
    if binary.has_unlinked_code and not binary.targets:
        return Fit(str(gpu), "unknown", "its device code is not linked yet")
    if binary.is_loose:
        return _fit([binary.targets] if binary.targets else [], gpu)
    registered = [bundle.targets for bundle in binary.bundles if bundle.targets]
    embedded = [binary.embedded_targets] if binary.embedded else []
    fit = _fit(registered or embedded, gpu)
    if fit.runs == "yes" and embedded and _fit(embedded, gpu).lacks_code:
        # Embedded code is often a fast path that the program uses only on one kind of GPU.
        reason = f"its embedded code is only for {format_targets(binary.embedded_targets)}"
        return Fit(str(gpu), "depends", reason)
    return fit


def fit_of_all(binaries: Sequence[Binary], gpu: Target) -> Fit:
    """Determine whether a set of binaries, such as those of a wheel, has code for a GPU.

    Every library with GPU code must support the GPU. Standalone code files, such as .hsaco files,
    usually exist once per target, so it is enough that one of them supports the GPU.
    """
    # There is usually one loose file per target, so they are checked together.
    linked = [b for b in binaries if b.read_error or (b.has_device_code and not b.is_loose)]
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
        return Fit(str(gpu), "partly", f"no code for this GPU in {format_list(names)}")
    return Fit(str(gpu), worst, f"{format_list(names)}: {reason}")


def only_for_windows(binaries: Sequence[Binary]) -> str | None:
    """Return an explanation if there is device code, but all of it is in Windows binaries."""
    names = [binary.name for binary in binaries if binary.is_for_windows]
    if not names or any(binary.has_device_code for binary in binaries):
        return None
    return f"its only device code is in {format_list(names)}, which is built for Windows"


def for_another_system(platform_tag: str) -> str | None:
    """Return a message if a wheel's platform tag is for Windows or macOS, and otherwise None."""
    if platform_tag.startswith(("win", "macosx")):
        return f"its tag is {platform_tag}, so it cannot be installed on Linux"
    return None


def _fit(bundles: list[set[Target]], gpu: Target) -> Fit:
    """Determine whether each bundle, given as its set of targets, has code for a GPU.

    The runtime selects code from each bundle separately, so every bundle needs a match. A GPU can
    run in several modes, such as xnack+ and xnack-. Code for only some modes gives `depends`.
    """

    def count_missing(mode: Target) -> int:
        return sum(not (SPIRV in targets or code_for(mode, targets)) for targets in bundles)

    if not bundles:
        return Fit(str(gpu), "no", "there is no device code")
    modes = modes_of(gpu)
    supported = [mode for mode in modes if not count_missing(mode)]
    used = {next(iter(code_for(mode, targets)), SPIRV) for mode in supported for targets in bundles}
    if SPIRV in used:
        return Fit(str(gpu), "depends", "it is SPIR-V, which the runtime must compile for the GPU")
    if supported == modes:
        return Fit(str(gpu), "yes", f"it has code for {format_targets(used)}")
    if supported:
        return Fit(str(gpu), "depends", f"its code is only for a GPU set to {format_targets(used)}")
    fewest = min(map(count_missing, modes))
    if fewest < len(bundles):
        reason = f"no code for this GPU in {fewest} of {len(bundles)} bundles"
        return Fit(str(gpu), "partly", reason)
    reason = f"its code is for {format_targets(set().union(*bundles))}"
    sibling = sibling_of(gpu)
    if sibling and not count_missing(sibling.target):
        reason += f"; with {sibling.setting} the GPU can run the {sibling.target} code"
    return Fit(str(gpu), "no", reason)
