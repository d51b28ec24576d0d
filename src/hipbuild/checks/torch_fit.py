"""Does an artifact fit the torch that it will share a process with? Torch is never imported."""

import fnmatch
from collections.abc import Iterator

from packaging.requirements import Requirement
from packaging.version import InvalidVersion, Version

from hipbuild.checks.consumer import Consumer
from hipbuild.checks.result import Check, Status, verdict
from hipbuild.checks.subject import Subject
from hipbuild.interpreter import Torch
from hipbuild.recipe import RUNTIME_HIP, as_pattern, reads_torch, version_values
from hipbuild.wording import listed

_HIGHEST_MINOR = 40


def check_torch(subject: Subject, consumer: Consumer) -> Check:
    if not (torch := consumer.python.torch):
        return Check("torch", "not-run", "this Python has no torch")
    wanted = [r for r in (subject.wheel.requirements if subject.wheel else ()) if r.name == "torch"]
    if not torch.hip:
        matters = subject.targets and (wanted or subject.needs.of("torch"))
        status: Status = "failed" if matters and not consumer.is_builder else "not-run"
        return Check("torch", status, f"torch {torch.version} is not a ROCm build")
    title = f"torch {torch.version} (HIP {torch.hip[0]}.{torch.hip[1]})"
    built_with = subject.build and subject.build.hip
    majors = {built_with[0]} if built_with else subject.needs.hip_majors
    faults = [f"it is for HIP {major}, and not for {title}" for major in majors - {torch.hip[0]}]
    faults += (
        f"it requires {r}, not {title}" for r in wanted if not accepts_torch(r, torch.version)
    )
    names = []
    for asked, found, _ in _named_for(subject, torch):
        names += found
        if not found:
            faults.append(f"with {title} its loader asks for {asked}, which is not there")
    if not (faults or majors or wanted or names):
        return Check("torch", "not-run", "nothing in it depends on torch or on a known HIP version")
    return verdict(
        "torch", faults, f"it fits {title}" + f", which loads {listed(names)}" * bool(names)
    )


def accepts_torch(requirement: Requirement, version: str) -> bool:
    """A nightly or a local build also counts as its release."""
    try:
        forms = (Version(version), Version(version).base_version)
    except InvalidVersion:
        return True
    return any(requirement.specifier.contains(form, prereleases=True) for form in forms)


def passed_over_by_loader(subject: Subject, torch: Torch | None) -> frozenset[str]:
    """Of a wheel with a library for each HIP version, those that this torch does not get."""
    choices = _named_for(subject, torch) if torch else ()
    return frozenset(name for _, found, every in choices if found for name in every - {*found})


def _named_for(subject: Subject, torch: Torch) -> Iterator[tuple[str, list[str], set[str]]]:
    """For each name that depends on torch: the name, the files that serve, and all of that kind."""
    if not (subject.promises and torch.hip):
        return
    major, minor = torch.hip
    minors = [minor]
    if subject.promises.name_falls_back:
        minors += [*reversed(range(minor)), *range(minor + 1, _HIGHEST_MINOR)]
    names = [binary.name for binary in subject.binaries if binary.has_device_code]
    values = dict(subject.build.values) if subject.build else {}
    for template in subject.promises.patterns:
        if reads_torch([template]):
            asked = [
                as_pattern(template, values | version_values(RUNTIME_HIP, major, m)) for m in minors
            ]
            found = next(filter(None, (fnmatch.filter(names, name) for name in asked)), [])
            yield asked[0], found, set(fnmatch.filter(names, as_pattern(template, {})))
