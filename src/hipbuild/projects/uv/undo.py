"""What `use` has replaced. It is noted in the project itself, so that any clone can undo it."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

import msgspec
from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from hipbuild.base.errors import InputError
from hipbuild.projects.formats.toml import Table
from hipbuild.projects.uv.editing import set_sources
from hipbuild.projects.uv.place import Place, is_target_group
from hipbuild.projects.uv.pyproject import Pyproject, matches
from hipbuild.pytorch.packages import among

_TABLE = "hipbuild-undo"
_SOURCES = "sources"
_EXCLUDED = "exclude-dependencies"


def noted_names(project: Pyproject) -> list[str]:
    """Return the packages that `use` has added to the project, or changed in it."""
    return list(_notes_of(project))


def note_changes(before: Pyproject, after: Pyproject, already_ours: Sequence[str]) -> None:
    """Note what each package had wherever it now has something else, unless that is noted.

    `already_ours` are packages whose former entries were of `use` too.
    """
    notes, old_lists = _notes_of(after), _lists_of(before)
    for name in sorted(_names_in(before) | _names_in(after)):
        note, is_ours = notes.get(name, {}), name in already_ours
        for key, entries in _lists_of(after).items():
            old = _entries_for(name, old_lists.get(key, []))
            if old != _entries_for(name, entries):
                note.setdefault(key, [] if is_ours else old)
        if before.all_sources(name) != after.all_sources(name):
            note.setdefault(_SOURCES, [] if is_ours else before.all_sources(name))
        if note:
            notes[name] = note
    for name in among(map(str, after.excluded), "own"):
        if name not in before.excluded:
            notes.setdefault(name, {})[_EXCLUDED] = []
    _store(after, notes)


def undo(project: Pyproject, name: str) -> None:
    """Give a package the requirements and sources that it had before `use`."""
    notes = _notes_of(project)
    note = notes.pop(name)
    for key, entries in _lists_of(project).items():
        if key in note:
            _put_back(entries, name, note[key])
    for target in project.target_groups:
        _put_back(project.groups.get(target.folder_name, []), name, [])
    if _SOURCES in note:
        set_sources(project, name, note[_SOURCES])
    if _EXCLUDED in note:
        project.exclude([], admit=[name])
    _store(project, notes)


def drop_emptied(before: Pyproject, project: Pyproject) -> None:
    """Remove the extras, groups and tables that held only what was undone."""
    owners = {
        "extra": project.table["project"].get("optional-dependencies", {}),
        "group": project.groups,
    }
    was_filled = {place for place, entries in before.lists() if entries}
    for kind, lists in owners.items():
        for name in [name for name in lists if not lists[name]]:
            if Place.of_source({kind: name}) in was_filled - {Place()}:
                del lists[name]
                _drop_conflicts(project, {kind: name})
    for owner, key in (
        (project.table["project"], "optional-dependencies"),
        (project.table, "dependency-groups"),
        (project.table.get("tool", {}), "uv"),
        (project.table, "tool"),
    ):
        if owner.get(key) == {}:
            del owner[key]


def _drop_conflicts(project: Pyproject, gone: Table) -> None:
    member = {"package": project.table["project"].get("name")}
    conflicts = project.root.setting("conflicts", [])
    left = ([entry for entry in each if entry not in (gone, member | gone)] for each in conflicts)
    project.root.set("conflicts", [each for each in left if len(each) > 1])


def _put_back(entries: list[Any], name: str, former: list[str]) -> None:
    positions = [position for position, _ in matches(entries, name)]
    for position, entry in zip(positions, former, strict=False):
        entries[position] = entry
    for position in reversed(positions[len(former) :]):
        del entries[position]
    entries += former[len(positions) :]


def _lists_of(project: Pyproject) -> dict[str, list[Any]]:
    *lists, (_, for_development) = project.lists()
    named = {
        " ".join(place.flag).removeprefix("--") or "dependencies": entries
        for place, entries in lists
        if not is_target_group(place.group or "")
    }
    return named | {"dev-dependencies": for_development}


def _entries_for(name: str, entries: list[Any]) -> list[str]:
    return [entries[position] for position, _ in matches(entries, name)]


def _names_in(project: Pyproject) -> set[str]:
    def required() -> Iterator[str]:
        for entry in (entry for _, entries in project.lists() for entry in entries):
            with suppress(InvalidRequirement):
                yield Requirement(str(entry)).name

    return set(map(canonicalize_name, (*required(), *project.setting("sources", {}))))


def _notes_of(project: Pyproject) -> dict[str, Table]:
    notes = project.table.get("tool", {}).get(_TABLE, {})
    try:
        return msgspec.convert(notes, dict[str, dict[str, list[Any]]])
    except msgspec.ValidationError as error:
        message = f"[tool.{_TABLE}] in {project.file} is damaged: {error}"
        raise InputError("bad-project", message, hint="restore it, or delete it") from error


def _store(project: Pyproject, notes: dict[str, Table]) -> None:
    if notes:
        project.table.setdefault("tool", {})[_TABLE] = notes
    else:
        project.table.get("tool", {}).pop(_TABLE, None)
