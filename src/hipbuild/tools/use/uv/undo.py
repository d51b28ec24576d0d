"""Record what `use` replaced in `[tool.hipbuild-undo]`, so that any clone can undo it.

The table has a note for each package. A note maps the name of a list, such as "dependencies" or
"extra rocm", or else "sources", to the entries that the package had there before.
"""

import copy
import re
from typing import Any

import msgspec
from packaging.requirements import Requirement

from hipbuild.base.errors import InputError
from hipbuild.rocm.torch.packages import among
from hipbuild.tools.use.choice.wheels import OWN_LABEL
from hipbuild.tools.use.formats.toml import Table
from hipbuild.tools.use.uv.editing import TORCH_INDEX, set_sources
from hipbuild.tools.use.uv.place import Place, is_target_group
from hipbuild.tools.use.uv.pyproject import Pyproject, is_own_index, matches, matches_on_linux

_TABLE = "hipbuild-undo"
_SOURCES = "sources"
_EXCLUDED = "exclude-dependencies"
# The lists and indexes that were already unused, and so must stay when they are unused again.
_UNUSED = "unused"


def noted_names(project: Pyproject) -> list[str]:
    """Return the packages that `use` has added to the project, or changed in it."""
    return list(notes_of(project))


def note_for(project: Pyproject, name: str) -> Table:
    """Return a package's note, or an empty table if `use` has not changed the package.

    This is the migration from hipbuild 0.1.0, which kept no notes. Its wheels are recognized by
    their sources, and get a note that says that they replaced nothing.
    """
    if note := notes_of(project).get(name):
        return note
    for source in project.all_sources(name):
        is_own_file = re.search(rf"(^|/)files/{name}/|{OWN_LABEL}-", str(source.get("path")))
        if is_own_file or is_own_index(project.index_named(source.get("index"))):
            lists = _lists_of(project)
            return {key: [] for key in lists if _entries_for(name, lists[key])} | {_SOURCES: []}
    return {}


def note_changes(before: Pyproject, after: Pyproject) -> None:
    """Record each package's former entries wherever they changed, unless they are recorded."""
    notes = notes_of(after)
    old_lists = _lists_of(before)
    old_indexes = {str(index.get("name")) for index in before.setting("index", [])}
    unused = {key for key in old_lists if not old_lists[key] and " " in key}
    unused |= {name for name in old_indexes - before.used_indexes if name.startswith(TORCH_INDEX)}
    unused |= {each for note in notes.values() for each in note.get(_UNUSED, ())}
    for name in sorted(before.names | after.names):
        former: Table = {}
        for key, entries in _lists_of(after).items():
            old = _entries_for(name, old_lists.get(key, []))
            if old != _entries_for(name, entries):
                former[key] = old
        if before.all_sources(name) != after.all_sources(name):
            former[_SOURCES] = before.all_sources(name)
        if former:
            note = notes[name] = former | (notes.get(name) or note_for(before, name))
            if now_used := unused & {*note, *(each.get("index") for each in after.sources(name))}:
                note[_UNUSED] = sorted(now_used)
    for name in among(map(str, after.excluded), "own"):
        if name not in before.excluded:
            notes.setdefault(name, {})[_EXCLUDED] = []
    store(after, notes)


def replaced(project: Pyproject, name: str) -> list[Requirement]:
    """Return the requirements that a package had before `use` changed them."""
    if name not in noted_names(project):
        return []
    restored = copy.deepcopy(project)
    undo(restored, name)
    return restored.requirements(name)


def undo(project: Pyproject, name: str) -> None:
    """Restore the requirements and sources that a package had before `use`."""
    note, notes = note_for(project, name), notes_of(project)
    notes.pop(name, None)
    for key, entries in _lists_of(project).items():
        if key in note:
            _restore(entries, name, note[key])
    for target in project.target_groups:
        _restore(project.groups.get(target.folder_name, []), name, [])
    if _SOURCES in note:
        set_sources(project, name, note[_SOURCES])
    if _EXCLUDED in note:
        project.exclude([], admit=[name])
    store(project, notes)


def drop_unused(before: Pyproject, project: Pyproject) -> None:
    """Remove the indexes, extras, groups and tables that contained only what `use` had added."""
    kept = {each for note in notes_of(before).values() for each in note.get(_UNUSED, ())}
    unused = before.used_indexes - project.used_indexes - kept
    indexes = project.setting("index", [])
    ours = (i for i in indexes if is_own_index(i) or str(i.get("name")).startswith(TORCH_INDEX))
    dropped = [index for index in ours if index["name"] in unused and index.get("explicit")]
    project.set("index", [index for index in indexes if index not in dropped])
    old_lists = _lists_of(before)
    extras = project.table["project"].get("optional-dependencies", {})
    for kind, lists in (("extra", extras), ("group", project.groups)):
        for name in [name for name in lists if not lists[name]]:
            key = _key_of(Place.of_source({kind: name}))
            if key != _key_of(Place()) and old_lists.get(key) and key not in kept:
                del lists[name]
                _drop_conflicts(project, {kind: name})
    for owner, key in (
        (project.table["project"], "optional-dependencies"),
        (project.table, "dependency-groups"),
        (project.table.get("tool", {}), "uv"),
        (project.table, "tool"),
    ):
        if owner.get(key) == {} and project.table != before.table:
            del owner[key]


def notes_of(project: Pyproject) -> dict[str, Table]:
    """Return a copy of the notes, by package."""
    notes = project.table.get("tool", {}).get(_TABLE, {})
    try:
        return msgspec.convert(notes, dict[str, dict[str, list[Any]]])
    except msgspec.ValidationError as error:
        message = f"[tool.{_TABLE}] in {project.file} is damaged: {error}"
        raise InputError("bad-project", message, hint="restore it, or delete it") from error


def store(project: Pyproject, notes: dict[str, Table]) -> None:
    """Replace the notes."""
    if notes:
        project.table.setdefault("tool", {})[_TABLE] = notes
    else:
        project.table.get("tool", {}).pop(_TABLE, None)


def _drop_conflicts(project: Pyproject, gone: Table) -> None:
    member = {"package": project.table["project"].get("name")}
    conflicts = project.root.setting("conflicts", [])
    left = ([entry for entry in each if entry not in (gone, member | gone)] for each in conflicts)
    project.root.set("conflicts", [each for each in left if len(each) > 1])


def _restore(entries: list[Any], name: str, former: list[str]) -> None:
    positions = [position for position, _ in matches(entries, name)]
    for position, entry in zip(positions, former, strict=False):
        entries[position] = entry
    # `use` adds no entry for another platform, so the user has added those since.
    for position, _ in reversed(matches_on_linux(entries, name)):
        if position in positions[len(former) :]:
            del entries[position]
    entries += former[len(positions) :]


def _key_of(place: Place) -> str:
    return " ".join(place.flag).removeprefix("--") or "dependencies"


def _lists_of(project: Pyproject) -> dict[str, list[Any]]:
    *lists, (_, for_development) = project.lists()
    named = {_key_of(p): entries for p, entries in lists if not is_target_group(p.group or "")}
    return named | {"dev-dependencies": for_development}


def _entries_for(name: str, entries: list[Any]) -> list[str]:
    return [entries[position] for position, _ in matches(entries, name)]
