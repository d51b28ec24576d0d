"""Change a project's requirements and sources at its place, and nowhere else."""

import os
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path
from typing import Any

from packaging.markers import Marker
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from hipbuild.base import events
from hipbuild.base.errors import InputError
from hipbuild.gpu.targets.target import Target
from hipbuild.tools.use.formats.markers import both, machines_of, opposite
from hipbuild.tools.use.formats.toml import Table
from hipbuild.tools.use.uv.place import Place
from hipbuild.tools.use.uv.pyproject import Pyproject, is_among_targets, matches, matches_on_linux

TORCH_INDEX = "pytorch-rocm"


def require(project: Pyproject, name: str, version: str | None, extras: Iterable[str] = ()) -> None:
    """Require `name` at the project's place, and pin it there. Its extras and markers stay."""
    by_target = [project.groups.get(target.folder_name, []) for target in project.target_groups]
    moved = _remove(by_target, name)
    named = [each for each in _lists_at_place(project) if any(matches_on_linux(each, name))]
    model = moved or next(iter(project.requirements(name)), Requirement(name))
    for entries in named or [project.own_list()]:
        _pin_in(entries, model, version, extras, project.place.marker)


def remove_extras(project: Pyproject, name: str, extras: Collection[str]) -> None:
    """Remove extras from the requirements of `name` that only apply at the project's place."""
    for entries in _lists_at_place(project):
        for position, found in matches_on_linux(entries, name):
            is_within = machines_of(found.marker) <= machines_of(project.place.marker)
            if is_within and found.extras.intersection(extras):
                found.extras.difference_update(extras)
                entries[position] = _text_of(found)


def require_file(project: Pyproject, name: str, version: str, wheel: Path) -> None:
    """Pin `name` to a wheel file at the project's place."""
    require(project, name, version)
    route(project, name, [{"path": os.path.relpath(wheel, project.directory)}])


def require_by_target(
    project: Pyproject, name: str, versions: dict[Target, str], extras: Iterable[str]
) -> None:
    """Pin `name` in a dependency group for each target. Other platforms keep what they have."""
    model = next(iter(project.requirements(name)), Requirement(name))
    groups = project.table.setdefault("dependency-groups", {})
    lists = [groups.setdefault(target.folder_name, []) for target in versions]
    for place, entries in project.lists():
        stays = project.place.marker or any(entries is own for own in lists)
        if not stays and _remove([entries], name) and place.extra:
            events.warn(f"{name} moves from {place} to the groups for targets")
    for entries, version in zip(lists, versions.values(), strict=True):
        _pin_in(entries, model, version, extras, project.place.marker)


def drop(project: Pyproject, name: str) -> bool:
    """Remove `name` and its sources from the project's place. Return whether it was required."""
    was_required = bool(_remove(_lists_at_place(project), name))
    route(project, name, [])
    return was_required


def route(project: Pyproject, name: str, sources: Sequence[Table]) -> None:
    """Give `name` these sources at the project's place. Other places keep theirs."""
    place, old = project.place, project.all_sources(name)
    new = [_restricted(source, place) for source in sources]
    if sorted(map(_comparable, new)) == sorted(map(_comparable, project.sources(name))):
        return
    kept = [each for source in old for each in _outside_the_place(source, project, name)]
    set_sources(project, name, [*kept, *new])


def set_sources(project: Pyproject, name: str, sources: Sequence[Table]) -> None:
    """Replace every source of `name`."""
    was_a_list = isinstance(project.setting("sources", {}).get(project.source_key(name)), list)
    value = sources[0] if len(sources) == 1 and not was_a_list else list(sources)
    merged = project.setting("sources", {}) | {project.source_key(name): value}
    project.set("sources", {key: source for key, source in merged.items() if source})


def add_conflicts(project: Pyproject, others: Sequence[Place]) -> None:
    """Make the project's place, which is new, exclude the other backends."""
    member = {"package": project.table["project"]["name"]} if project.workspace else {}
    own, *rivals = (member | place.part.keys for place in (project.place, *others))
    conflicts = project.root.setting("conflicts", [])
    shared = next((each for each in conflicts if all(rival in each for rival in rivals)), None)
    if shared is not None:
        shared.append(own)
    else:
        project.root.set("conflicts", [*conflicts, *([own, rival] for rival in rivals)])


def arrange_target_groups(project: Pyproject, targets: Sequence[Target]) -> None:
    """Make the groups for targets exclude each other, and drop the empty ones."""
    known = [target.folder_name for target in dict.fromkeys([*project.target_groups, *targets])]
    if not known:
        return
    groups, defaults = project.groups, project.setting("default-groups", ["dev"])
    if isinstance(defaults, str):
        raise InputError(
            "bad-project",
            f'default-groups is "{defaults}", but the groups for targets exclude each other',
            hint="list the default groups by name, or build one wheel for all with --fat",
        )
    filled = [name for name in known if groups.get(name)]
    for name in set(known) - set(filled):
        groups.pop(name, None)
    if {target.folder_name for target in project.target_groups} != set(filled):
        others = (each for each in project.setting("conflicts", []) if not is_among_targets(each))
        own = [[{"group": name} for name in filled]] if len(filled) > 1 else []
        project.set("conflicts", [*others, *own])
    kept = [name for name in defaults if name not in known]
    if "dev" not in groups and not kept:
        kept = ["dev"]
    if filled:
        # `dev` is a default only until the defaults are listed, and a listed group must exist.
        if "dev" in kept:
            groups.setdefault("dev", [])
        wanted = [*kept, filled[0]]
        project.set("default-groups", defaults if set(defaults) == set(wanted) else wanted)
        return
    if kept == ["dev"] and groups.get("dev") == []:
        del groups["dev"]
    project.set("default-groups", [] if kept == ["dev"] else kept)
    if not groups:
        project.table.pop("dependency-groups", None)


def _lists_at_place(project: Pyproject) -> list[list[Any]]:
    own = project.place
    return [each for place, each in project.lists() if place == own.part or not own.is_optional]


def _pin_in(
    entries: list[Any],
    model: Requirement,
    version: str | None,
    extras: Iterable[str],
    marker: str | None,
) -> None:
    """Pin the entries that only apply within `marker`, or else add one.

    A wider entry that conflicts with the pin is narrowed to the other platforms.
    """
    is_pinned = False
    for position, found in matches_on_linux(entries, canonicalize_name(model.name)):
        conflicts = version and (found.url or not found.specifier.contains(version, True))
        if machines_of(found.marker) <= machines_of(marker):
            changed = _changed(found, version, extras, found.marker)
            is_pinned = True
        elif marker and conflicts:
            changed = _changed(found, None, (), both(found.marker, opposite(marker)))
        else:
            continue
        if changed != found:
            entries[position] = _text_of(changed)
    if not is_pinned:
        new = _changed(model, version, extras, marker)
        new.url = None
        entries.append(_text_of(new))


def _changed(
    model: Requirement, version: str | None, extras: Iterable[str], marker: object
) -> Requirement:
    requirement = Requirement(str(model))
    requirement.extras |= set(extras)
    requirement.marker = Marker(str(marker)) if marker else None
    if version:
        requirement.url, requirement.specifier = None, SpecifierSet(f"=={version}")
    return requirement


def _text_of(requirement: Requirement) -> str:
    return str(requirement).replace('"', "'")


def _remove(lists: list[list[Any]], name: str) -> Requirement | None:
    removed: list[Requirement] = []
    for entries in lists:
        found = dict(matches_on_linux(entries, name))
        removed += found.values()
        for position in reversed(found):
            del entries[position]
    return removed[0] if removed else None


def _restricted(source: Table, place: Place) -> Table:
    marker = both(place.marker, source.get("marker"))
    return source | place.part.keys | ({"marker": marker} if marker else {})


def _comparable(source: Table) -> str:
    return repr(sorted((source | {"marker": both(source.get("marker"))}).items()))


def _outside_the_place(source: Table, project: Pyproject, name: str) -> list[Table]:
    """Return what is left of a source once the project's place has one of its own."""
    place, where = project.place, Place.of_source(source)
    if not project.is_at_place(source):
        return [source]
    if where.part != place.part:
        users = [
            p for p, entries in project.lists() if p != place.part and any(matches(entries, name))
        ]
        if Place() in users:
            raise InputError(
                "bad-project",
                f"the project gets {name} from one source everywhere, and {place} needs another",
                detail=str(source),
                hint=f"move {name} from project.dependencies to the extras or groups that need it",
            )
        return [source | other.keys for other in dict.fromkeys(users)]
    if place.marker and not machines_of(where.marker) <= machines_of(place.marker):
        return [source | {"marker": both(where.marker, opposite(place.marker))}]
    return []
