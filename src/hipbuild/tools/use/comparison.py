"""Check an edit by what the project would install. This knows nothing of file formats."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from hipbuild.base import events
from hipbuild.base.errors import InputError
from hipbuild.base.lockfile import LockedPackage
from hipbuild.base.wording import listed
from hipbuild.rocm.interpreter import Interpreter
from hipbuild.rocm.runtime.find import torch_runtime
from hipbuild.rocm.torch.hip import TorchHip, torch_hip_of
from hipbuild.rocm.torch.packages import among, clashing_tritons, cuda_builds, is_rocm_build
from hipbuild.tools.use.choice.wheels import Pick, torch_conflict, torch_requirements
from hipbuild.wheelhouse.reader import Reader
from hipbuild.wheelhouse.status import StoredBuild

Packages = Collection[LockedPackage]


@dataclass(frozen=True, kw_only=True)
class Resolution:
    """What a project would install."""

    rocm: Packages
    """The packages of its ROCm part, on this platform and Python."""
    others: Mapping[tuple[str, int], Packages] = field(default_factory=dict)
    """Those of every other extra, group and platform, by description and minor Python version."""
    optional_part: str | None = None
    """The extra or group that is the ROCm part, if it is one."""
    torch_index: str | None = None
    """The ROCm index that torch is tied to, if any."""

    @property
    def cuda(self) -> list[LockedPackage]:
        """The CUDA builds in the ROCm part."""
        return cuda_builds(self.rocm, self.torch_index)


def check_unchanged(before: Resolution, after: Resolution, wheels: Collection[str]) -> None:
    """Raise an error if the edit changes more than the wheels, torch and their dependencies."""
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
        message = "this would change other packages too, so the project is left as it was"
        detail = "\n".join(sorted(changes)[:12])
        raise InputError("would-damage-project", message, detail=detail, hint=hint)


def _difference(old: set[LockedPackage], new: set[LockedPackage]) -> str:
    # A second index for an unchanged version may belong to another part of the project.
    unchanged = set(map(str, old & new))
    parts = {"loses": old - new, "gets": {each for each in new if str(each) not in unchanged}}
    return ", ".join(
        f"{verb} {listed(sorted(map(str, each)))}" for verb, each in parts.items() if each
    )


def _unrelated_changes(old: Packages, new: Packages, wheels: Collection[str]) -> set[str]:
    """Describe each new version of a package that neither the wheels nor torch depend on."""
    both = [*old, *new]
    related = {"torch", *wheels, *among((each.name for each in both), "own", "companions")}
    while more := {n for p in both if p.name in related for n in p.dependencies} - related:
        related |= more
    versions = {each.name: each.version for each in new if each.name not in related}
    unchanged = set(map(str, new))
    changed = (each for each in old if each.name in versions and str(each) not in unchanged)
    return {f"{each} would become {versions[each.name]}" for each in changed}


def check_rocm_part(resolution: Resolution, picks: Sequence[Pick]) -> None:
    """Raise an error unless the ROCm part gets the chosen wheels and a compatible torch."""
    installed = {(each.name, each.version) for each in resolution.rocm}
    chosen = {(pick.name, pick.version) for pick in picks}
    for name, _ in sorted(chosen - installed):
        raise InputError(
            "bad-project",
            f"uv did not lock the chosen {name}, so the project is left as it was",
            hint=f"remove {name} from exclude-dependencies and override-dependencies",
        )
    _check_torch(resolution, picks)
    if tritons := clashing_tritons(dict(installed)):
        raise InputError(
            "two-tritons",
            f"{listed(tritons, ' and ')} would both be installed, and overwrite each other's files",
            hint="keep only the one that torch requires",
        )
    if resolution.cuda:
        events.warn(f"the project installs CUDA builds: {', '.join(map(str, resolution.cuda))}")
    for each in resolution.rocm:
        if each.name in dict(chosen) and (each.name, each.version) not in chosen:
            events.warn(f"with no group for a target enabled, {each} comes from {each.source}")


def _check_torch(resolution: Resolution, picks: Sequence[Pick]) -> None:
    for torch in (each for each in resolution.rocm if each.name == "torch"):
        hip = torch_hip_of(torch.version, torch.source, f"torch {torch.version}")
        for pick in picks:
            if reason := hip and torch_conflict(pick.manifest, pick.index, hip):
                message = f"{pick.name} {pick.version} is not compatible with torch: {reason}"
                hint = "pin that torch in the project, or specify another with --torch-index URL"
                raise InputError("no-rocm-torch", message, hint=hint)
        if not (is_rocm_build(torch) or resolution.torch_index):
            is_cuda = torch in resolution.cuda
            kind = "a CUDA build" if is_cuda else "not a ROCm build"
            problem = f"the project gets {torch} from {torch.source}, which is {kind}"
            needy = needing_torch(picks) if is_cuda else []
            report_wrong_torch(problem, [*filter(None, [resolution.optional_part])] or needy)


def check_pinned_wheels(builds: Iterable[StoredBuild], torch: TorchHip, reader: Reader) -> None:
    """Raise an error if a wheel that stays in the project is not compatible with a new torch."""
    for build in builds:
        manifest = reader.manifest(build.file)
        reasons = [torch_conflict(manifest, index, torch) for index in build.listing.indexes]
        if reasons and all(reasons):
            message = f"the project's {build.name} is not compatible with that torch: {reasons[0]}"
            hint = f"to move it too, run this again with: {build.name} --build"
            raise InputError("no-rocm-torch", message, hint=hint)


def report_wrong_torch(problem: str, affected: Sequence[str]) -> None:
    """Report a torch that is not for ROCm: an error if something depends on it, else a warning."""
    hint = "for a ROCm build, add --torch-index URL; for a module's torch, add --site-torch"
    if affected:
        message = f"{problem}, so {listed(affected)} could not use the GPU"
        raise InputError("no-rocm-torch", message, hint=hint)
    events.warn(f"{problem}; {hint}")


def needing_torch(picks: Sequence[Pick]) -> list[str]:
    """Return the names of the wheels that require torch."""
    return sorted({pick.name for pick in picks if any(torch_requirements(pick.manifest))})


def warn_of_missing_libraries(picks: Sequence[Pick], python: Interpreter) -> None:
    """Warn if a wheel links a ROCm library that the installed torch does not bundle."""
    if runtime := torch_runtime(python.torch):
        for name, manifest in {pick.name: pick.manifest for pick in picks}.items():
            if missing := runtime.lacks(manifest.needs.of("rocm")):
                events.warn(f"{name} needs {listed(missing)}, which {runtime} does not have")
