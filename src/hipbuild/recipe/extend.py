"""A recipe that is another one, with additions."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import msgspec

from hipbuild.recipe.model import LISTS_THAT_REPLACE, Recipe, RecipePart
from hipbuild.recipe.resolve import merged_value

_LOCATIONS = {"git", "pypi", "url", "path"}
_STEPS = ("cmake", "make", "wheel")


def extended(base: Recipe, locate: Callable[[str], Path], own: dict[str, Any]) -> dict[str, Any]:
    """Return the table `own` merged onto its base. `locate` finds the base's files."""
    table = with_absolute_paths(base, locate)
    table.pop("extends", None)
    del table["schema"]
    if "name" in own:
        table.pop("aliases", None)
    source, checks = own.get("source"), own.get("check")
    if isinstance(source, dict):
        # The base's pins are for its own source. With no location, only the place is inherited.
        place = {} if _LOCATIONS & source.keys() else table["source"]
        table["source"] = {k: v for k, v in place.items() if k in {*_LOCATIONS, "subdirectory"}}
        if not place:
            table.pop("versions", None)
    if isinstance(own.get("fetch"), dict):  # A source's keys belong together.
        table["fetch"] = {k: v for k, v in table.get("fetch", {}).items() if k not in own["fetch"]}
    if isinstance(checks, list):
        replaced = [check.get("name") for check in checks if isinstance(check, dict)]
        table["check"] = [c for c in table.get("check", ()) if c["name"] not in replaced]
    # The base's overrides are applied later, and would undo what this recipe sets.
    for override in table.get("override", ()):
        for key in override.keys() & own.keys() & {*_STEPS, "verify"}:
            contested = _also_in(override[key], own[key]) if key in _STEPS else own[key]
            override[key] = _on_top(override[key], contested, (key,))
    merged: dict[str, Any] = _on_top(table, own, ())
    return merged


def including(part: RecipePart, own: dict[str, Any]) -> dict[str, Any]:
    """Return the table `own` merged onto a part, whose `define` goes to the step with CMake."""
    table: dict[str, Any] = msgspec.json.decode(msgspec.json.encode(part))
    if define := table.pop("define", None):
        table["cmake" if "cmake" in own or own.get("kind") == "binary" else "wheel"] = {
            "define": define
        }
    merged: dict[str, Any] = _on_top(table, own, ())
    return merged


def _on_top(base: Any, own: Any, place: tuple[str, ...]) -> Any:
    if isinstance(base, dict) and isinstance(own, dict):
        return base | {key: _on_top(base.get(key), own[key], (*place, key)) for key in own}
    if place[-1].endswith("FLAGS") and all(isinstance(text, str) and text for text in (base, own)):
        return f"{base} {own}"
    return own if ".".join(place) in LISTS_THAT_REPLACE else merged_value(base, own)


def _also_in(base: Any, own: Any) -> Any:
    if isinstance(base, dict) and isinstance(own, dict):
        return {key: _also_in(base[key], own[key]) for key in own if key in base}
    return own


def with_absolute_paths(recipe: Recipe, locate: Callable[[str], Path]) -> dict[str, Any]:
    """Return a recipe as a table whose paths hold in any folder."""
    table: dict[str, Any] = msgspec.json.decode(msgspec.json.encode(recipe))
    sources = [table["source"], *table.get("versions", {}).values()]
    sources += table.get("fetch", {}).values()
    paths = [
        *((source, "path") for source in sources),
        *((patch, "file") for patch in table.get("patch", ())),
        *((check, "script") for check in table.get("check", ())),
    ]
    # These may be URLs, and an index may be a name.
    wheels = [part.get("wheel", {}) for part in (table, *table.get("override", ()))]
    others = [(table, "repository"), *((source, "git") for source in sources)]
    others += [(wheel, "index") for wheel in wheels if "/" in wheel.get("index", "")]
    paths += [(owner, key) for owner, key in others if ":" not in owner.get(key, "").split("/")[0]]
    for owner, key in paths:
        if key in owner:
            owner[key] = str(locate(owner[key]))
    return table
