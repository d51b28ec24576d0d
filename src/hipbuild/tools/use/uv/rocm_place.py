"""Find a project's ROCm part: the extra, group or marker under which torch is a ROCm build."""

import re
import shlex
from collections.abc import Iterator
from dataclasses import replace

from hipbuild.base.errors import InputError, suggest
from hipbuild.base.wording import listed
from hipbuild.rocm.torch.packages import names_rocm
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


def find_rocm_place(project: Pyproject, asked: Place, torch_index: str | None) -> Place:
    """Return the place to edit. `asked` is the --extra or --group, if either is given."""
    known = list(dict.fromkeys(_places_with_rocm_torch(project)))
    if asked.is_optional:
        _check_exists_or_can_be_made(project, asked, torch_index)
        return next((place for place in known if place.part == asked), asked)
    from_index = list(_places_with_rocm_torch(project, torch_index)) if torch_index else []
    named = [p for p in project.optional_places if _is_named(p, _NAMED_FOR_ROCM)]
    places = list({place.part: place for place in reversed(from_index or known or named)}.values())
    if len(places) == 1:
        return places[0]
    if places:
        raise _several_error(places[::-1], "ROCm is in")
    rivals = [place for place in project.conflicting if project.at(place).own_requirements("torch")]
    if backends := other_backends(project):
        raise _none_error(backends, torch_index)
    if torch_index and len(rivals) > 1:
        raise _several_error(rivals, "torch has different bounds in")
    on_linux = (Place.of_source(source) for source in project.at(Place()).torch_sources)
    return Place(marker=next((place.marker for place in on_linux), None))


def on_rocm_platform(place: Place, project: Pyproject) -> Place:
    """Narrow a place to the platform of the wheels, if the project supports others too."""
    text = str([project.table, project.root.setting("environments")])
    environments = str([project.root.setting(k) for k in ("environments", "required-environments")])
    marker, platforms = place.marker, platforms_of(place.marker)
    if _OTHER_PLATFORMS.search(text) and any("Linux" not in name for name in platforms):
        is_implied = machines_of(ON_LINUX) <= machines_of(marker)
        marker = ON_LINUX if is_implied else both(marker, ON_LINUX)
    if "aarch64" in environments and "Linux on Arm" in platforms:
        marker = both(marker, "platform_machine == 'x86_64'")
    return replace(place, marker=marker)


def has_rocm_torch(project: Pyproject) -> bool:
    """Return whether the project states that torch is a ROCm build at its place."""
    return project.place.part in {place.part for place in _places_with_rocm_torch(project)}


def other_backends(project: Pyproject) -> list[Place]:
    """Return the extras and groups that are for other kinds of GPU, or for none."""
    sources = project.all_sources("torch") or project.root.all_sources("torch")
    routed = {Place.of_source(source).part for source in sources}
    rocm_parts = {place.part for place in _places_with_rocm_torch(project)}
    places = (place for place in project.optional_places if place not in rocm_parts)
    return [place for place in places if place in routed or _is_named(place, _NAMED_FOR_OTHERS)]


def _places_with_rocm_torch(project: Pyproject, index: str | None = None) -> Iterator[Place]:
    """Yield each place that gets torch from a ROCm index, or from just this one."""
    needing = [
        replace(place, marker=both(found.marker))
        for place in (Place(), *project.optional_places)
        for found in project.at(place).own_requirements("torch")
        if ROCM_PLATFORM in platforms_of(found.marker)
    ]
    for source in project.all_sources("torch") or project.root.all_sources("torch"):
        place, url = Place.of_source(source), project.location_of(source)
        is_meant = url.rstrip("/") == index.rstrip("/") if index else names_rocm(f"{url} {source}")
        if is_meant and ROCM_PLATFORM in platforms_of(place.marker):
            alike = [each for each in needing if not place.is_optional or each.part == place.part]
            where = alike[0] if len(alike) == 1 else place
            yield replace(where, marker=place.marker or where.marker)
    for place in (Place(), *project.optional_places):
        for found in project.at(place).own_requirements("torch"):
            is_routed = project.at(place).torch_sources
            if not (index or is_routed) and names_rocm(f"{found.specifier} {found.url}"):
                yield replace(place, marker=both(found.marker))


def _is_named(place: Place, pattern: re.Pattern[str]) -> bool:
    return bool(pattern.search(place.extra or place.group or ""))


def _check_exists_or_can_be_made(project: Pyproject, asked: Place, torch_index: str | None) -> None:
    if asked not in project.optional_places and not torch_index and other_backends(project):
        names = [shlex.join(place.flag) for place in project.optional_places]
        others = suggest(shlex.join(asked.flag), names)
        hint = f"to add it, specify its torch with --torch-index URL; else {others}"
        raise InputError("no-rocm-place", f"the project does not have {asked}", hint=hint)


def _several_error(places: list[Place], lead: str) -> InputError:
    flags = [shlex.join(place.flag) for place in places if place.is_optional]
    return InputError(
        "several-rocm-places",
        f"{lead} several places: {listed(places)}",
        hint=f"run this with {' or '.join(flags)}, once for each that you mean",
    )


def _none_error(backends: list[Place], torch_index: str | None) -> InputError:
    new = Place(extra="rocm") if backends[0].extra else Place(group="rocm")
    index = [] if torch_index else ["--torch-index", "https://download.pytorch.org/whl/rocm7.2"]
    return InputError(
        "no-rocm-place",
        f"the project has {listed(backends)}, but nothing for ROCm",
        hint=f"to add one beside them, run this again with {shlex.join([*new.flag, *index])}",
    )
