"""Find a project's ROCm part: the extra, group or marker under which torch is a ROCm build."""

import re
import shlex
from collections.abc import Iterator
from dataclasses import replace

from hipbuild.base.errors import InputError, suggest
from hipbuild.base.wording import format_list
from hipbuild.rocm.torch.packages import mentions_rocm
from hipbuild.tools.use.formats.markers import (
    ON_LINUX,
    ROCM_PLATFORM,
    both,
    machines_of,
    platforms_of,
)
from hipbuild.tools.use.uv.place import Place
from hipbuild.tools.use.uv.pyproject import Pyproject

_NAMED_FOR_ROCM = re.compile(r"(^|-)(rocm[\d-]*|amd(gpu)?|hip)($|-)")
_NAMED_FOR_OTHERS = re.compile(r"(^|-)(cpu|cu(da)?[\d-]*|nvidia|xpu|intel|mps|metal|tpu)($|-)")
_OTHER_PLATFORMS = re.compile(
    r"sys_platform|platform_(system|machine)|os_name|:: (MacOS|Microsoft)"
)


def find_rocm_place(project: Pyproject, requested: Place, torch_index: str | None) -> Place:
    """Return the extra, group or marker of a uv project that ROCm wheels should be added to.

    `requested` is the value of --extra or --group, and takes priority. Otherwise, look for a part
    of the project that gets torch from `torch_index`, then for one with any ROCm torch, and then
    for an extra or group with a name such as `rocm`. With no match, use the whole project.

    Raise an error if several parts match, or if the project only has extras or groups for other
    backends, such as CUDA.
    """
    with_rocm_torch = list(dict.fromkeys(_places_with_rocm_torch(project)))
    if requested.is_optional:
        _check_exists_or_can_be_added(project, requested, torch_index)
        return next((place for place in with_rocm_torch if place.part == requested), requested)
    from_index = list(_places_with_rocm_torch(project, torch_index)) if torch_index else []
    named = [p for p in project.optional_places if _is_named(p, _NAMED_FOR_ROCM)]
    places = list(
        {place.part: place for place in reversed(from_index or with_rocm_torch or named)}.values()
    )
    if len(places) == 1:
        return places[0]
    if places:
        raise _ambiguous_error(places[::-1], "ROCm is configured in")
    alternatives = [
        place for place in project.conflicting if project.at(place).own_requirements("torch")
    ]
    if backends := other_backends(project):
        raise _missing_error(backends, torch_index)
    if torch_index and len(alternatives) > 1:
        raise _ambiguous_error(alternatives, "torch has different bounds in")
    on_linux = (Place.of_source(source) for source in project.at(Place()).torch_sources)
    return Place(marker=next((place.marker for place in on_linux), None))


def on_rocm_platform(place: Place, project: Pyproject) -> Place:
    """Add a Linux or x86-64 marker to `place`, if the project also supports other platforms."""
    text = str([project.table, project.root.setting("environments")])
    environments = str([project.root.setting(k) for k in ("environments", "required-environments")])
    marker = place.marker
    platforms = platforms_of(place.marker)
    if _OTHER_PLATFORMS.search(text) and any("Linux" not in name for name in platforms):
        is_implied = machines_of(ON_LINUX) <= machines_of(marker)
        marker = ON_LINUX if is_implied else both(marker, ON_LINUX)
    if "aarch64" in environments and "Linux on Arm" in platforms:
        marker = both(marker, "platform_machine == 'x86_64'")
    return replace(place, marker=marker)


def has_rocm_torch(project: Pyproject) -> bool:
    """Return whether the project's selected extra or group installs a ROCm build of torch."""
    return project.place.part in {place.part for place in _places_with_rocm_torch(project)}


def other_backends(project: Pyproject) -> list[Place]:
    """Return the extras and groups for non-ROCm backends, such as CUDA or CPU."""
    sources = project.all_sources("torch") or project.root.all_sources("torch")
    routed = {Place.of_source(source).part for source in sources}
    rocm_parts = {place.part for place in _places_with_rocm_torch(project)}
    places = (place for place in project.optional_places if place not in rocm_parts)
    return [place for place in places if place in routed or _is_named(place, _NAMED_FOR_OTHERS)]


def _places_with_rocm_torch(project: Pyproject, index: str | None = None) -> Iterator[Place]:
    """Yield each extra, group or marker under which the project installs a ROCm torch.

    If `index` is given, yield only those that get torch from that URL.
    """
    requiring = [
        replace(place, marker=both(requirement.marker))
        for place in (Place(), *project.optional_places)
        for requirement in project.at(place).own_requirements("torch")
        if ROCM_PLATFORM in platforms_of(requirement.marker)
    ]
    for source in project.all_sources("torch") or project.root.all_sources("torch"):
        place = Place.of_source(source)
        url = project.location_of(source)
        is_match = (
            url.rstrip("/") == index.rstrip("/") if index else mentions_rocm(f"{url} {source}")
        )
        if is_match and ROCM_PLATFORM in platforms_of(place.marker):
            candidates = [
                other for other in requiring if not place.is_optional or other.part == place.part
            ]
            where = candidates[0] if len(candidates) == 1 else place
            yield replace(where, marker=place.marker or where.marker)
    for place in (Place(), *project.optional_places):
        for requirement in project.at(place).own_requirements("torch"):
            has_source = project.at(place).torch_sources
            is_rocm = mentions_rocm(f"{requirement.specifier} {requirement.url}")
            if is_rocm and not (index or has_source):
                yield replace(place, marker=both(requirement.marker))


def _is_named(place: Place, pattern: re.Pattern[str]) -> bool:
    return bool(pattern.search(place.extra or place.group or ""))


def _check_exists_or_can_be_added(
    project: Pyproject, requested: Place, torch_index: str | None
) -> None:
    if requested not in project.optional_places and not torch_index and other_backends(project):
        names = [shlex.join(place.flags) for place in project.optional_places]
        others = suggest(shlex.join(requested.flags), names)
        hint = f"to add it, specify its torch with --torch-index URL; otherwise, {others}"
        raise InputError("no-rocm-place", f"the project does not have {requested}", hint=hint)


def _ambiguous_error(places: list[Place], lead: str) -> InputError:
    flags = [shlex.join(place.flags) for place in places if place.is_optional]
    return InputError(
        "several-rocm-places",
        f"{lead} several places: {format_list(places)}",
        hint=f"run this with {' or '.join(flags)}, once for each place to edit",
    )


def _missing_error(backends: list[Place], torch_index: str | None) -> InputError:
    new = Place(extra="rocm") if backends[0].extra else Place(group="rocm")
    index = [] if torch_index else ["--torch-index", "https://download.pytorch.org/whl/rocm7.2"]
    return InputError(
        "no-rocm-place",
        f"the project has {format_list(backends)}, but no extra or group for ROCm",
        hint=f"to add one, run this again with {shlex.join([*new.flags, *index])}",
    )
