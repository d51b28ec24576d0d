"""Has a package code for the GPUs, and if not, what is the least that mends it?"""

from collections.abc import Callable, Sequence

from hipbuild.gpu.binaries.binary import Binary
from hipbuild.gpu.binaries.fit import fit_of_all
from hipbuild.gpu.targets.compatibility import sibling_of
from hipbuild.gpu.targets.target import Target, names_of
from hipbuild.tools.doctor.environment import Environment
from hipbuild.tools.doctor.finding import Finding
from hipbuild.tools.doctor.variables import showing_only


def code_finding(
    name: str,
    title: str,
    binaries: Sequence[Binary],
    has_code_for: Callable[[Target], bool],
    replacing: str,
    environment: Environment,
) -> Finding:
    """Judge whether `binaries` serve the GPUs. `replacing` is the cure if no variable will do."""
    held = names_of(target for binary in binaries for target in binary.targets)
    meant = environment.meant
    if damage := damage_among(binaries):
        return Finding(name, "failed", damage, replacing)
    if not meant:
        return Finding(name, "not-run", f"{title} has code for {held}; --arch names a GPU for it")
    fit = fit_of_all(binaries, meant[0].needed)
    if fit.runs == "unknown":
        return Finding(name, "not-run", f"{title}: {fit.reason}")
    served = [device for device in meant if has_code_for(device.needed)]
    lacking = [device for device in meant if device not in served]
    if not lacking:
        return Finding(name, "passed", f"{title} has code for {names_of(d.needed for d in meant)}")
    gpus = names_of(device.needed for device in lacking)
    detail = f"{title} lacks code for {gpus}: {fit_of_all(binaries, lacking[0].needed).reason}"
    if served and all(d.is_integrated and d in environment.devices for d in lacking):
        return Finding(name, "warning", detail, showing_only(served, environment.devices))
    return Finding(name, "failed", detail, _by_a_variable(environment, has_code_for) or replacing)


def damage_among(binaries: Sequence[Binary]) -> str | None:
    """Describe the first of `binaries` that cannot be read, if there is one."""
    return next((f"{b.name} cannot be read: {b.fault}" for b in binaries if b.fault), None)


def _by_a_variable(environment: Environment, has_code_for: Callable[[Target], bool]) -> str | None:
    # An override is one for all GPUs, so they must be of one kind.
    device, *others = environment.meant
    if any(other.physical != device.physical and not other.is_integrated for other in others):
        return None
    if device.override and has_code_for(device.physical):
        return f"unset {device.override}"
    sibling = sibling_of(device.physical)
    return f"export {sibling.setting}" if sibling and has_code_for(sibling.target) else None
