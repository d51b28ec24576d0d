"""What the results of checks lead to: errors with a cure, and records."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from hipbuild import events
from hipbuild.checks import Check, failures
from hipbuild.documents import now
from hipbuild.errors import CheckError
from hipbuild.version import __version__
from hipbuild.wheelhouse import Manifest, Verification, Wheelhouse

if TYPE_CHECKING:
    from hipbuild.checks import ProvideProbe, Suite

_CURES = {
    "device-code": "check the recipe's verify.device-code, and its switch for HIP: "
    "a wrong one builds for the CPU and exits 0",
    "targets": "give the project its targets by the name that it reads, as in "
    'define = { MY_ARCHS = "{targets}" }, or patch out its own list',
    "kernels": "define the kernel for every target, and put `#if` inside its body; "
    "one that is never launched can be named in the recipe's verify.optional-kernels",
    "runpath": "have the project link without that path",
    "wheel": "get or build the wheel again",
    "max-glibc": "build on a system whose glibc is no newer than max-glibc",
    "runs-on": "build it for that GPU: hipbuild wheel RECIPE --arch TARGET",
    "torch": "build it for this torch: hipbuild wheel RECIPE --python EXE, with "
    "requires.torch = true in a recipe that links torch",
    "host": "build it on a system as old as this one, or load a newer libstdc++",
    "rocm": "install those libraries, or build it with the ROCm that is here (--rocm)",
    "rocblas": "the artifact is sound, but rocBLAS will stop it on that GPU",
    "libraries": "link it with the library that has what is missing, and pack that library "
    "or name its folder in runtime-paths; a plug-in can be named in verify.skip-load",
    "load": "see what the library does when it starts",
    "import": "see what the module does when it is imported; in an extension module, the name in "
    "PyInit_NAME or PYBIND11_MODULE must be that of its file",
    "gpu-probe": "the fault lies with that machine or the runner; try `hipbuild probe` there",
    "gpu-gemm": "the fault lies with that machine's rocBLAS; try `hipbuild probe` there",
    "gpu-code": "build it with a ROCm no newer than the one that runs it, for that GPU's target",
}


@dataclass(frozen=True, kw_only=True)
class GpuPolicy:
    provide_probe: "ProvideProbe"
    is_required: bool


def error_for(checks: Sequence[Check], lead: str, hint: str = "") -> CheckError | None:
    if not (failed := failures(checks)):
        return None
    first, *others = failed
    cure = _CURES.get(
        first.name.removesuffix(" (built-in)"), f"see the recipe's check {first.name}"
    )
    return CheckError(
        "check-failed",
        f"{lead}: {first.detail}",
        detail="\n".join(f"{check.name}: {check.detail}" for check in others),
        hint=f"{cure}. {hint}" if hint else cure,
    )


def gpu_required_error(
    checks: Sequence[Check], names: Sequence[str], what: str, *, every_target: bool
) -> CheckError | None:
    from hipbuild.checks import unproven

    if not (missed := unproven(checks, names, every_target=every_target)):
        return None
    return CheckError(
        "gpu-required",
        f"{what}: --require-gpu is set, and {missed[0].name} did not run: {missed[0].detail}",
        hint="run it where that GPU is, or through a runner: --runner 'srun --gres=gpu:1'",
    )


def record(
    house: Wheelhouse,
    manifest: Manifest,
    suite: "Suite",
    checks: Sequence[Check],
    context: str | None = None,
) -> bool:
    """Return whether it could be kept. Those who only read a shared wheelhouse may still verify."""
    torch = suite.consumer.python.torch
    verification = Verification(
        sha256=manifest.sha256,
        checks=tuple(checks),
        check_scripts=suite.subject.scripts,
        checked_torch=torch.version if torch else None,
        context=context,
        created=now(),
        hipbuild=__version__,
    )
    try:
        house.add_verification(manifest, verification)
    except OSError as error:
        events.warn(f"the results are not recorded in {house.root}: {error.strerror}")
        return False
    return True
