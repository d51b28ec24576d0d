"""Edit the requirements and `[tool.uv.sources]` of one part of a uv project.

That part is `project.place`: an extra, a dependency group, a platform marker, or the whole project.
The functions here keep the other parts' dependencies as they are.
"""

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
from hipbuild.tools.use.uv.pyproject import Pyproject, is_target_conflict, matches, matches_on_linux

TORCH_INDEX = "pytorch-rocm"


def require(project: Pyproject, name: str, version: str | None, extras: Iterable[str] = ()) -> None:
    """Add a requirement on `name` to the selected extra or group, pinned to `version` if given.

    An existing requirement keeps its extras and markers. Requirements on `name` in the dependency
    groups for individual GPU targets are removed, since one wheel now covers all targets.
    """
    by_target = [project.groups.get(target.directory_name, []) for target in project.target_groups]
    moved = _remove(by_target, name)
    containing = [
        candidate
        for candidate in _lists_at_place(project)
        if any(matches_on_linux(candidate, name))
    ]
    template = moved or next(iter(project.requirements(name)), Requirement(name))
    for entries in containing or [project.own_list()]:
        _pin_in(entries, template, version, extras, project.place.marker)


def remove_extras(project: Pyproject, name: str, extras: Collection[str]) -> None:
    """Remove `extras` from the requirements on `name`, as in `torch[a,b]` to `torch[a]`.

    Requirements that also apply outside the selected extra, group or platform are not changed.
    """
    for entries in _lists_at_place(project):
        for position, requirement in matches_on_linux(entries, name):
            is_within = machines_of(requirement.marker) <= machines_of(project.place.marker)
            if is_within and requirement.extras.intersection(extras):
                requirement.extras.difference_update(extras)
                entries[position] = _text_of(requirement)


def require_file(project: Pyproject, name: str, version: str, wheel: Path) -> None:
    """Pin `name` in the selected extra or group, with a wheel file as its source."""
    require(project, name, version)
    route(project, name, [{"path": os.path.relpath(wheel, project.directory)}])


def require_by_target(
    project: Pyproject, name: str, versions: dict[Target, str], extras: Iterable[str]
) -> None:
    """Pin `name` in one dependency group per GPU target, to that target's entry in `versions`."""
    template = next(iter(project.requirements(name)), Requirement(name))
    groups = project.table.setdefault("dependency-groups", {})
    lists = [groups.setdefault(target.directory_name, []) for target in versions]
    for place, entries in project.lists():
        stays = project.place.marker or any(entries is group for group in lists)
        if not stays and _remove([entries], name) and place.extra:
            events.warn(f"{name} is moved from {place} to the per-target groups")
    for entries, version in zip(lists, versions.values(), strict=True):
        _pin_in(entries, template, version, extras, project.place.marker)


def drop(project: Pyproject, name: str) -> bool:
    """Remove a package's requirements and sources from the selected extra or group.

    Return whether there was a requirement to remove.
    """
    was_required = bool(_remove(_lists_at_place(project), name))
    route(project, name, [])
    return was_required


def route(project: Pyproject, name: str, sources: Sequence[Table]) -> None:
    """Set a package's `[tool.uv.sources]` entries for the selected extra, group or platform.

    The rest of the project keeps its existing sources for the package.
    """
    old = project.all_sources(name)
    new = [_restricted(source, project.place) for source in sources]
    if sorted(map(_comparable, new)) == sorted(map(_comparable, project.sources(name))):
        return
    remaining = [part for source in old for part in _remainder_of_source(source, project, name)]
    set_sources(project, name, [*remaining, *new])


def set_sources(project: Pyproject, name: str, sources: Sequence[Table]) -> None:
    """Replace all of a package's entries in `[tool.uv.sources]`."""
    was_a_list = isinstance(project.setting("sources", {}).get(project.source_key(name)), list)
    value = sources[0] if len(sources) == 1 and not was_a_list else list(sources)
    merged = project.setting("sources", {}) | {project.source_key(name): value}
    project.set("sources", {key: source for key, source in merged.items() if source})


def add_conflicts(project: Pyproject, others: Sequence[Place]) -> None:
    """Declare in `tool.uv.conflicts` that a new extra or group conflicts with `others`."""
    member = {"package": project.table["project"]["name"]} if project.workspace else {}
    own, *backends = (member | place.part.keys for place in (project.place, *others))
    conflicts = project.root.setting("conflicts", [])
    shared = next(
        (conflict for conflict in conflicts if all(backend in conflict for backend in backends)),
        None,
    )
    if shared is not None:
        shared.append(own)
    else:
        project.root.set("conflicts", [*conflicts, *([own, backend] for backend in backends)])


def arrange_target_groups(project: Pyproject, targets: Sequence[Target]) -> None:
    """Configure uv so that only one GPU target's dependency group is installed at a time.

    The groups for `targets` and the project's existing target groups are listed in `conflicts`, and
    the first is added to `default-groups`. Empty target groups are deleted. If none remain, those
    settings are reverted.
    """
    names = [target.directory_name for target in dict.fromkeys([*project.target_groups, *targets])]
    if not names:
        return
    groups = project.groups
    defaults = project.setting("default-groups", ["dev"])
    if isinstance(defaults, str):
        raise InputError(
            "bad-project",
            f'default-groups is "{defaults}", but the per-target groups are mutually exclusive',
            hint="list the default groups by name, or build one wheel for all targets with --fat",
        )
    nonempty = [name for name in names if groups.get(name)]
    for name in set(names) - set(nonempty):
        groups.pop(name, None)
    if {target.directory_name for target in project.target_groups} != set(nonempty):
        others = (
            conflict
            for conflict in project.setting("conflicts", [])
            if not is_target_conflict(conflict)
        )
        own = [[{"group": name} for name in nonempty]] if len(nonempty) > 1 else []
        project.set("conflicts", [*others, *own])
    other_defaults = [name for name in defaults if name not in names]
    if "dev" not in groups and not other_defaults:
        other_defaults = ["dev"]
    if nonempty:
        # Setting default-groups drops the implicit `dev`, and uv requires listed groups to exist.
        if "dev" in other_defaults:
            groups.setdefault("dev", [])
        wanted = [*other_defaults, nonempty[0]]
        project.set("default-groups", defaults if set(defaults) == set(wanted) else wanted)
        return
    if other_defaults == ["dev"] and groups.get("dev") == []:
        del groups["dev"]
    project.set("default-groups", [] if other_defaults == ["dev"] else other_defaults)
    if not groups:
        project.table.pop("dependency-groups", None)


def _lists_at_place(project: Pyproject) -> list[list[Any]]:
    own = project.place
    return [
        entries for place, entries in project.lists() if place == own.part or not own.is_optional
    ]


def _pin_in(
    entries: list[Any],
    template: Requirement,
    version: str | None,
    extras: Iterable[str],
    marker: str | None,
) -> None:
    """Pin a package in the dependency list `entries`, on the platforms that `marker` selects.

    Requirements that apply only to those platforms are updated. If there are none, a pinned copy of
    `template` is appended. A broader requirement that conflicts with the pin is restricted to the
    other platforms. For example, pinning 2.0 on Linux turns `a<2` into `a<2; sys_platform !=
    'linux'`.
    """
    is_pinned = False
    for position, requirement in matches_on_linux(entries, canonicalize_name(template.name)):
        conflicts = version and (
            requirement.url or not requirement.specifier.contains(version, True)
        )
        if machines_of(requirement.marker) <= machines_of(marker):
            changed = _modified(requirement, version, extras, requirement.marker)
            is_pinned = True
        elif marker and conflicts:
            changed = _modified(requirement, None, (), both(requirement.marker, opposite(marker)))
        else:
            continue
        if changed != requirement:
            entries[position] = _text_of(changed)
    if not is_pinned:
        new = _modified(template, version, extras, marker)
        new.url = None
        entries.append(_text_of(new))


def _modified(
    template: Requirement, version: str | None, extras: Iterable[str], marker: object
) -> Requirement:
    requirement = Requirement(str(template))
    requirement.extras |= set(extras)
    requirement.marker = Marker(str(marker)) if marker else None
    if version:
        requirement.url = None
        requirement.specifier = SpecifierSet(f"=={version}")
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


def _remainder_of_source(source: Table, project: Pyproject, name: str) -> list[Table]:
    """Narrow a `[tool.uv.sources]` entry to exclude the selected extra, group or platform.

    Return the entries that replace it, which may be none. This makes room for a new source, since
    uv rejects overlapping ones. A project-wide source is repeated for every other extra or group
    that requires the package, and a broader marker is narrowed to the other platforms.
    """
    place = project.place
    scope = Place.of_source(source)
    if not project.is_at_place(source):
        return [source]
    if scope.part != place.part:
        users = [
            p for p, entries in project.lists() if p != place.part and any(matches(entries, name))
        ]
        if Place() in users:
            raise InputError(
                "bad-project",
                f"{name} is already a main dependency, so {place} cannot have its own wheel",
                hint=f"if `use` added it, run `hipbuild use --remove {name}` first; otherwise, "
                "move it from project.dependencies to the extras or groups that need it",
            )
        return [source | other.keys for other in dict.fromkeys(users)]
    if place.marker and not machines_of(scope.marker) <= machines_of(place.marker):
        return [source | {"marker": both(scope.marker, opposite(place.marker))}]
    return []
