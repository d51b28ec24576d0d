"""Record what `use` replaced in `[tool.hipbuild-undo]`, so that any clone can undo the edits.

That table has one record, called a note, for each changed package. A note's keys name a dependency
list ("dependencies", "extra rocm") or "sources". Its values are the entries that the package had
there before.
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
# Lists and indexes that were already unused before `use`, and that `--remove` must therefore keep.
_UNUSED = "unused"


def noted_names(project: Pyproject) -> list[str]:
    """Return the packages that `use` has added to the project, or changed in it."""
    return list(notes_of(project))


def note_for(project: Pyproject, name: str) -> Table:
    """Return the record of a package's original entries, or {} if `use` has not changed them.

    hipbuild 0.1.0 wrote no records. Its wheels are recognized by their sources, and are treated as
    having replaced nothing.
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
    """Record in `after` the original requirements and sources of each package that changed.

    Entries that an earlier run recorded are kept, since they are the user's own.
    """
    notes = notes_of(after)
    old_lists = _lists_of(before)
    old_indexes = {str(index.get("name")) for index in before.setting("index", [])}
    unused = {key for key in old_lists if not old_lists[key] and " " in key}
    unused |= {name for name in old_indexes - before.used_indexes if name.startswith(TORCH_INDEX)}
    unused |= {key for note in notes.values() for key in note.get(_UNUSED, ())}
    for name in sorted(before.names | after.names):
        original: Table = {}
        for key, entries in _lists_of(after).items():
            old = _entries_for(name, old_lists.get(key, []))
            if old != _entries_for(name, entries):
                original[key] = old
        if before.all_sources(name) != after.all_sources(name):
            original[_SOURCES] = before.all_sources(name)
        if original:
            note = notes[name] = original | (notes.get(name) or note_for(before, name))
            if now_used := unused & {
                *note,
                *(source.get("index") for source in after.sources(name)),
            }:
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
    note = note_for(project, name)
    notes = notes_of(project)
    notes.pop(name, None)
    for key, entries in _lists_of(project).items():
        if key in note:
            _restore(entries, name, note[key])
    for target in project.target_groups:
        _restore(project.groups.get(target.directory_name, []), name, [])
    if _SOURCES in note:
        set_sources(project, name, note[_SOURCES])
    if _EXCLUDED in note:
        project.exclude([], admit=[name])
    store(project, notes)


def drop_unused(before: Pyproject, project: Pyproject) -> None:
    """Remove the indexes, extras, groups and tables that contained only what `use` had added."""
    preserved = {key for note in notes_of(before).values() for key in note.get(_UNUSED, ())}
    unused = before.used_indexes - project.used_indexes - preserved
    indexes = project.setting("index", [])
    ours = (
        index
        for index in indexes
        if is_own_index(index) or str(index.get("name")).startswith(TORCH_INDEX)
    )
    dropped = [index for index in ours if index["name"] in unused and index.get("explicit")]
    project.set("index", [index for index in indexes if index not in dropped])
    old_lists = _lists_of(before)
    extras = project.table["project"].get("optional-dependencies", {})
    for kind, lists in (("extra", extras), ("group", project.groups)):
        for name in [name for name in lists if not lists[name]]:
            key = _key_of(Place.of_source({kind: name}))
            if key != _key_of(Place()) and old_lists.get(key) and key not in preserved:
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
    """Return a copy of `[tool.hipbuild-undo]`: each changed package's original entries."""
    notes = project.table.get("tool", {}).get(_TABLE, {})
    try:
        return msgspec.convert(notes, dict[str, dict[str, list[Any]]])
    except msgspec.ValidationError as error:
        message = f"[tool.{_TABLE}] in {project.file} is invalid: {error}"
        raise InputError("bad-project", message, hint="restore the table, or delete it") from error


def store(project: Pyproject, notes: dict[str, Table]) -> None:
    """Set the project's `[tool.hipbuild-undo]` table, or remove it if `notes` is empty."""
    if notes:
        project.table.setdefault("tool", {})[_TABLE] = notes
    else:
        project.table.get("tool", {}).pop(_TABLE, None)


def _drop_conflicts(project: Pyproject, removed: Table) -> None:
    member = {"package": project.table["project"].get("name")}
    conflicts = project.root.setting("conflicts", [])
    remaining = (
        [entry for entry in conflict if entry not in (removed, member | removed)]
        for conflict in conflicts
    )
    project.root.set("conflicts", [conflict for conflict in remaining if len(conflict) > 1])


def _restore(entries: list[Any], name: str, original: list[str]) -> None:
    """Replace the requirements for `name` in `entries` with `original`, keeping their positions."""
    positions = [position for position, _ in matches(entries, name)]
    for position, entry in zip(positions, original, strict=False):
        entries[position] = entry
    # `use` never adds entries for other platforms, so any such entries are the user's.
    for position, _ in reversed(matches_on_linux(entries, name)):
        if position in positions[len(original) :]:
            del entries[position]
    entries += original[len(positions) :]


def _key_of(place: Place) -> str:
    return " ".join(place.flags).removeprefix("--") or "dependencies"


def _lists_of(project: Pyproject) -> dict[str, list[Any]]:
    *lists, (_, dev_dependencies) = project.lists()
    named = {_key_of(p): entries for p, entries in lists if not is_target_group(p.group or "")}
    return named | {"dev-dependencies": dev_dependencies}


def _entries_for(name: str, entries: list[Any]) -> list[str]:
    return [entries[position] for position, _ in matches(entries, name)]
