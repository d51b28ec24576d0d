"""Check that an artifact is compatible with the installed torch, without importing torch."""

import fnmatch
from collections.abc import Iterator
from typing import NamedTuple

from packaging.requirements import Requirement

from hipbuild.base.wording import format_list
from hipbuild.checks.artifact import OpenArtifact
from hipbuild.checks.loading.context import Loading
from hipbuild.checks.result import Check, Status, verdict
from hipbuild.recipe.placeholders import RUNTIME_HIP, as_pattern, reads_torch, version_values
from hipbuild.rocm.torch.installed import Torch
from hipbuild.rocm.torch.packages import accepts_torch

_HIGHEST_MINOR = 40


class _LibraryChoice(NamedTuple):
    """How a package chooses a library by torch's HIP version, as in `libfoo_rocm72.so`."""

    expected: str
    """The file pattern for torch's exact HIP version."""
    selected: list[str]
    """The files that the package would load, after any fallback to another minor version."""
    candidates: set[str]
    """The library's files for all HIP versions."""


def check_torch(loading: Loading) -> Check | None:
    """Check that a wheel is compatible with the torch in `--python`, without importing torch.

    torch must have the same HIP major version as the wheel, and satisfy the wheel's requirement on
    it. The wheel must contain the library that the package loads for this torch. In `verify`, a
    wheel that uses torch also fails if torch is not a ROCm build.
    """
    artifact = loading.artifact
    torch = loading.environment.python.torch
    if artifact.is_program:
        return None
    if not torch:
        return Check("torch", "not-run", "torch is not installed in this Python")
    if torch.hip:
        return _check_rocm_torch(artifact, torch, torch.hip)
    uses_torch = _torch_requirements(artifact) or artifact.needs.of("torch")
    is_failure = artifact.targets and uses_torch and not loading.environment.is_builder
    status: Status = "failed" if is_failure else "not-run"
    return Check("torch", status, f"torch {torch.version} is not a ROCm build")


def _check_rocm_torch(artifact: OpenArtifact, torch: Torch, hip: tuple[int, int]) -> Check:
    majors = _hip_majors(artifact)
    requirements = _torch_requirements(artifact)
    choices = list(_library_choices(artifact, torch))
    if not (majors or requirements or choices):
        return Check("torch", "not-run", "nothing depends on torch or on a known HIP version")

    title = f"torch {torch.version} (HIP {hip[0]}.{hip[1]})"
    problems = [f"built for HIP {major}, but found {title}" for major in majors - {hip[0]}]
    problems += [
        f"requires {requirement}, but found {title}"
        for requirement in requirements
        if not accepts_torch(requirement, torch.version)
    ]
    problems += [
        f"with {title}, the package looks for {choice.expected}, which is missing"
        for choice in choices
        if not choice.selected
    ]
    selected = [name for choice in choices for name in choice.selected]
    loads = f", which loads {format_list(selected)}" if selected else ""
    return verdict("torch", problems, f"compatible with {title}{loads}")


def _hip_majors(artifact: OpenArtifact) -> set[int]:
    if artifact.build and artifact.build.hip:
        return {artifact.build.hip[0]}
    return set(artifact.needs.hip_majors)


def _torch_requirements(artifact: OpenArtifact) -> list[Requirement]:
    requirements = artifact.wheel.requirements if artifact.wheel else ()
    return [requirement for requirement in requirements if requirement.name.lower() == "torch"]


def unselected_libraries(artifact: OpenArtifact, torch: Torch | None) -> frozenset[str]:
    """Return the libraries for other HIP versions, which a wheel does not load with this torch."""
    unselected: set[str] = set()
    for choice in _library_choices(artifact, torch) if torch else ():
        if choice.selected:
            unselected |= choice.candidates.difference(choice.selected)
    return frozenset(unselected)


def _library_choices(artifact: OpenArtifact, torch: Torch) -> Iterator[_LibraryChoice]:
    """Yield which file the package would load with `torch`, for each HIP-specific library.

    These libraries are the patterns in `verify.device-code` that contain `{runtime-hip}`.
    """
    if not (artifact.verify_table and torch.hip):
        return
    major, minor = torch.hip
    minors = [minor]
    if artifact.verify_table.name_falls_back:  # Try older versions first, and then newer ones.
        minors += [*reversed(range(minor)), *range(minor + 1, _HIGHEST_MINOR)]
    names = [binary.name for binary in artifact.binaries if binary.has_device_code]
    values = dict(artifact.build.values) if artifact.build else {}
    for template in artifact.verify_table.patterns:
        if reads_torch([template]):
            versions = (version_values(RUNTIME_HIP, major, number) for number in minors)
            patterns = [as_pattern(template, values | version) for version in versions]
            matches = (fnmatch.filter(names, pattern) for pattern in patterns)
            yield _LibraryChoice(
                expected=patterns[0],
                selected=next(filter(None, matches), []),
                candidates=set(fnmatch.filter(names, as_pattern(template, {}))),
            )
