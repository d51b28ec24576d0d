"""Does an artifact fit the torch that it will share a process with? Torch is never imported."""

import fnmatch
from collections.abc import Iterator

from hipbuild.base.wording import listed
from hipbuild.checks.artifact import OpenArtifact
from hipbuild.checks.loading.context import Loading
from hipbuild.checks.result import Check, Status, verdict
from hipbuild.recipe.placeholders import RUNTIME_HIP, as_pattern, reads_torch, version_values
from hipbuild.rocm.torch.installed import Torch
from hipbuild.rocm.torch.packages import accepts_torch

_HIGHEST_MINOR = 40


def check_torch(loading: Loading) -> Check | None:
    """Check that a wheel fits the torch of `--python`, which is read and not imported.

    Torch must have the same HIP major version, and a version that the wheel accepts. The wheel must
    have the library that its loader asks for with this torch. In `verify`, a wheel for torch also
    fails if torch is not a ROCm build.
    """
    artifact, environment = loading.artifact, loading.environment
    if artifact.is_program:
        return None
    torch = environment.python.torch
    if not torch:
        return Check("torch", "not-run", "this Python has no torch")
    requirements = artifact.wheel.requirements if artifact.wheel else ()
    wanted = [requirement for requirement in requirements if requirement.name == "torch"]
    if not torch.hip:
        matters = artifact.targets and (wanted or artifact.needs.of("torch"))
        status: Status = "failed" if matters and not environment.is_builder else "not-run"
        return Check("torch", status, f"torch {torch.version} is not a ROCm build")
    title = f"torch {torch.version} (HIP {torch.hip[0]}.{torch.hip[1]})"
    built_with = artifact.build.hip if artifact.build else None
    majors = {built_with[0]} if built_with else artifact.needs.hip_majors
    faults = [f"it is for HIP {major}, and not for {title}" for major in majors - {torch.hip[0]}]
    unmet = [each for each in wanted if not accepts_torch(each, torch.version)]
    faults += [f"it requires {requirement}, not {title}" for requirement in unmet]
    names = []
    for asked, found, _ in _named_for(artifact, torch):
        names += found
        if not found:
            faults.append(f"with {title} its loader asks for {asked}, which is not there")
    if not (faults or majors or wanted or names):
        return Check("torch", "not-run", "nothing in it depends on torch or on a known HIP version")
    loads = f", which loads {listed(names)}" if names else ""
    return verdict("torch", faults, f"it fits {title}{loads}")


def passed_over_by_loader(artifact: OpenArtifact, torch: Torch | None) -> frozenset[str]:
    """Return the libraries for other HIP versions, which a wheel does not load with this torch."""
    choices = _named_for(artifact, torch) if torch else ()
    return frozenset(name for _, found, every in choices if found for name in every - {*found})


def _named_for(artifact: OpenArtifact, torch: Torch) -> Iterator[tuple[str, list[str], set[str]]]:
    """Yield each name that depends on torch, the files that serve, and all of that kind."""
    if not (artifact.promises and torch.hip):
        return
    major, minor = torch.hip
    minors = [minor]
    if artifact.promises.name_falls_back:
        minors += [*reversed(range(minor)), *range(minor + 1, _HIGHEST_MINOR)]
    names = [binary.name for binary in artifact.binaries if binary.has_device_code]
    values = dict(artifact.build.values) if artifact.build else {}
    for template in artifact.promises.patterns:
        if reads_torch([template]):
            versions = (version_values(RUNTIME_HIP, major, each) for each in minors)
            asked = [as_pattern(template, values | version) for version in versions]
            found = next(filter(None, (fnmatch.filter(names, name) for name in asked)), [])
            yield asked[0], found, set(fnmatch.filter(names, as_pattern(template, {})))
