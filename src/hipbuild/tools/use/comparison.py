"""Validate an edit to a project by comparing what it would install before and after the edit."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from hipbuild.base import events
from hipbuild.base.errors import InputError
from hipbuild.base.lockfile import LockedPackage
from hipbuild.base.wording import format_list
from hipbuild.rocm.interpreter import Interpreter
from hipbuild.rocm.runtime.find import torch_runtime
from hipbuild.rocm.torch.hip import TorchHip, torch_hip_of
from hipbuild.rocm.torch.packages import among, clashing_tritons, cuda_builds, is_rocm_build
from hipbuild.tools.use.choice.compatibility import torch_conflict, torch_requirements
from hipbuild.tools.use.choice.wheels import Pick
from hipbuild.wheelhouse.reader import Reader
from hipbuild.wheelhouse.status import StoredBuild

Packages = Collection[LockedPackage]


@dataclass(frozen=True, kw_only=True)
class Resolution:
    """The packages that a project would install, as resolved by uv."""

    rocm: Packages
    """The packages installed for AMD GPUs, on this platform and Python version."""
    others: Mapping[tuple[str, int], Packages] = field(default_factory=dict)
    """The packages installed by every other combination of extra, group and platform.

    Keys are a description and a minor Python version, such as ("the extra cpu on macOS", 12).
    """
    optional_part: str | None = None
    """The extra or group for AMD GPUs, as in "the extra rocm". None if there is no such split."""
    torch_index: str | None = None
    """The URL of the ROCm index that the project gets torch from, if it specifies one."""

    @property
    def cuda(self) -> list[LockedPackage]:
        """The CUDA packages that would be installed for AMD GPUs, where they are of no use."""
        return cuda_builds(self.rocm, self.torch_index)


def check_unchanged(before: Resolution, after: Resolution, wheels: Collection[str]) -> None:
    """Raise an error if editing a project had side effects on unrelated packages.

    Extras, groups and platforms that are not for AMD GPUs must install the same packages as before.
    Elsewhere, only `wheels`, torch and their dependencies may change version.
    """
    changes = set()
    for key in before.others.keys() & after.others.keys():
        if difference := _difference(set(before.others[key]), set(after.others[key])):
            changes.add(f"{key[0]}: {difference}")
    hint = (
        "uv gives all extras and groups the same version of a package, unless they are listed in "
        "tool.uv.conflicts: list them there, or specify another --extra or --group"
    )
    if not changes:
        changes = _unrelated_changes(before.rocm, after.rocm, wheels)
        hint = "to accept a change, require the new version in the project and run this again"
    if changes:
        message = "this would also change other packages; the project was not modified"
        detail = "\n".join(sorted(changes)[:12])
        raise InputError("would-damage-project", message, detail=detail, hint=hint)


def _difference(old: set[LockedPackage], new: set[LockedPackage]) -> str:
    # A second index for an unchanged version may belong to another part of the project.
    unchanged = set(map(str, old & new))
    added = {package for package in new if str(package) not in unchanged}
    parts = {"removes": old - new, "adds": added}
    return ", ".join(
        f"{verb} {format_list(sorted(map(str, packages)))}"
        for verb, packages in parts.items()
        if packages
    )


def _unrelated_changes(old: Packages, new: Packages, wheels: Collection[str]) -> set[str]:
    """Describe each version change from `old` to `new` that `wheels` and torch do not explain."""
    all_packages = [*old, *new]
    related = {
        "torch",
        *wheels,
        *among((package.name for package in all_packages), "own", "companions"),
    }
    while (
        dependencies := {name for p in all_packages if p.name in related for name in p.dependencies}
        - related
    ):
        related |= dependencies
    versions = {package.name: package.version for package in new if package.name not in related}
    unchanged = set(map(str, new))
    changed = (
        package for package in old if package.name in versions and str(package) not in unchanged
    )
    return {f"{package} would become {versions[package.name]}" for package in changed}


def check_rocm_part(resolution: Resolution, picks: Sequence[Pick]) -> None:
    """Check that a project would install the chosen wheels, a compatible torch and one Triton.

    Raise an error if it would not. Warn if it would also install CUDA packages.
    """
    installed = {(package.name, package.version) for package in resolution.rocm}
    chosen = {(pick.name, pick.version) for pick in picks}
    for name, _ in sorted(chosen - installed):
        raise InputError(
            "bad-project",
            f"uv did not lock the chosen {name}; the project was not modified",
            hint=f"remove {name} from exclude-dependencies and override-dependencies",
        )
    _check_torch(resolution, picks)
    if tritons := clashing_tritons(dict(installed)):
        raise InputError(
            "two-tritons",
            f"{format_list(tritons, ' and ')} would both be installed, "
            "and overwrite each other's files",
            hint="keep only the Triton package that torch requires",
        )
    if resolution.cuda:
        events.warn(f"the project installs CUDA builds: {', '.join(map(str, resolution.cuda))}")
    for package in resolution.rocm:
        if package.name in dict(chosen) and (package.name, package.version) not in chosen:
            events.warn(
                f"unless a target's group is enabled, {package} is installed from {package.source}"
            )


def _check_torch(resolution: Resolution, picks: Sequence[Pick]) -> None:
    for torch in (package for package in resolution.rocm if package.name == "torch"):
        hip = torch_hip_of(torch.version, torch.source, f"torch {torch.version}")
        for pick in picks:
            if reason := hip and torch_conflict(pick.manifest, pick.index, hip):
                message = f"{pick.name} {pick.version} is not compatible with torch: {reason}"
                hint = "pin that torch in the project, or specify another with --torch-index URL"
                raise InputError("no-rocm-torch", message, hint=hint)
        if not (is_rocm_build(torch) or resolution.torch_index):
            is_cuda = torch in resolution.cuda
            kind = "a CUDA build" if is_cuda else "not a ROCm build"
            problem = f"the project installs {torch} from {torch.source}, which is {kind}"
            dependents = needing_torch(picks) if is_cuda else []
            report_wrong_torch(problem, [*filter(None, [resolution.optional_part])] or dependents)


def check_pinned_wheels(builds: Iterable[StoredBuild], torch: TorchHip, reader: Reader) -> None:
    """Raise an error if a wheel that a project already pins is incompatible with a new torch."""
    for build in builds:
        manifest = reader.manifest(build.file)
        reasons = [torch_conflict(manifest, index, torch) for index in build.listing.indexes]
        if reasons and all(reasons):
            message = (
                f"the project's {build.name} is not compatible with the new torch: {reasons[0]}"
            )
            hint = f"to rebuild it, run this again with: {build.name} --build"
            raise InputError("no-rocm-torch", message, hint=hint)


def report_wrong_torch(problem: str, affected: Sequence[str]) -> None:
    """Report that a project's torch is not a ROCm build.

    `affected` names the packages or the extra that could not use the GPU as a result. Raise an
    error if there are any, and otherwise warn.
    """
    hint = "for a ROCm build, add --torch-index URL; to use a module's torch, add --site-torch"
    if affected:
        message = f"{problem}, so {format_list(affected)} could not use the GPU"
        raise InputError("no-rocm-torch", message, hint=hint)
    events.warn(f"{problem}; {hint}")


def needing_torch(picks: Sequence[Pick]) -> list[str]:
    """Return the names of the wheels that require torch."""
    return sorted({pick.name for pick in picks if any(torch_requirements(pick.manifest))})


def warn_of_missing_libraries(picks: Sequence[Pick], python: Interpreter) -> None:
    """Warn if a wheel links a ROCm library that the installed torch does not bundle."""
    if runtime := torch_runtime(python.torch):
        for name, manifest in {pick.name: pick.manifest for pick in picks}.items():
            if missing := runtime.missing(manifest.needs.of("rocm")):
                events.warn(
                    f"{name} requires {format_list(missing)}, which {runtime} does not provide"
                )
