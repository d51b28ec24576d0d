"""Check that an installed package has device code for the user's GPUs, and suggest a fix."""

from collections.abc import Callable, Sequence

from hipbuild.gpu.binaries.binary import Binary
from hipbuild.gpu.binaries.gpu_support import fit_of_all
from hipbuild.gpu.targets.compatibility import sibling_of
from hipbuild.gpu.targets.target import Target, format_targets
from hipbuild.tools.doctor.environment import Environment
from hipbuild.tools.doctor.finding import Finding
from hipbuild.tools.doctor.variables import show_only_command


def code_finding(
    name: str,
    subject: str,
    binaries: Sequence[Binary],
    has_code_for: Callable[[Target], bool],
    reinstall: str,
    environment: Environment,
) -> Finding:
    """Check that a package's `binaries` have device code for each GPU that doctor examines.

    `name` is the name of the check. `subject` starts its message, as "torch" does in "torch has
    code for gfx90a". The suggested fix is to change an environment variable if that is enough, and
    otherwise the `reinstall` command.
    """
    selected = environment.selected
    if error := first_read_error(binaries):
        return Finding(name, "failed", error, reinstall)
    if not selected:
        built_for = format_targets(target for binary in binaries for target in binary.targets)
        detail = f"{subject} has code for {built_for}; specify a GPU with --arch to check it"
        return Finding(name, "not-run", detail)
    fit = fit_of_all(binaries, selected[0].build_target)
    if fit.runs == "unknown":
        return Finding(name, "not-run", f"{subject}: {fit.reason}")
    supported = [device for device in selected if has_code_for(device.build_target)]
    unsupported = [device for device in selected if device not in supported]
    if not unsupported:
        gpus = format_targets(device.build_target for device in selected)
        return Finding(name, "passed", f"{subject} has code for {gpus}")
    gpus = format_targets(device.build_target for device in unsupported)
    reason = fit_of_all(binaries, unsupported[0].build_target).reason
    detail = f"{subject} is missing code for {gpus}: {reason}"
    if supported and all(d.is_integrated and d in environment.devices for d in unsupported):
        return Finding(name, "warning", detail, show_only_command(supported, environment.devices))
    return Finding(name, "failed", detail, _override_fix(environment, has_code_for) or reinstall)


def first_read_error(binaries: Sequence[Binary]) -> str | None:
    """Return an error message for the first binary that could not be read, or None."""
    return next(
        (f"{b.name} cannot be read: {b.read_error}" for b in binaries if b.read_error), None
    )


def _override_fix(environment: Environment, has_code_for: Callable[[Target], bool]) -> str | None:
    """Return a command that sets or unsets HSA_OVERRIDE_GFX_VERSION so that a package can run.

    `has_code_for` tests whether the package supports a target. Return None if no value helps.
    """
    # The override applies to every GPU, so all discrete GPUs must have the same architecture.
    device, *others = environment.selected
    if any(other.physical != device.physical and not other.is_integrated for other in others):
        return None
    if device.override and has_code_for(device.physical):
        return f"unset {device.override}"
    sibling = sibling_of(device.physical)
    return f"export {sibling.setting}" if sibling and has_code_for(sibling.target) else None
