"""Merge a recipe with the recipe that it `extends` and the files that it includes."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import msgspec

from hipbuild.recipe.model import LISTS_THAT_REPLACE, Recipe, RecipePart
from hipbuild.recipe.resolve import merged_value

_LOCATIONS = {"git", "pypi", "url", "path"}
_STEPS = ("cmake", "make", "wheel")


def extended(base: Recipe, locate: Callable[[str], Path], child: dict[str, Any]) -> dict[str, Any]:
    """Return a recipe's TOML table, `child`, merged onto the recipe that it extends, `base`.

    `locate` turns a relative path in the base recipe into an absolute path.
    """
    table = with_absolute_paths(base, locate)
    table.pop("extends", None)
    del table["schema"]
    if "name" in child:
        table.pop("aliases", None)
    source, checks = child.get("source"), child.get("check")
    if isinstance(source, dict):
        # The base's ref, commit and hash apply only to its own source, so they are never inherited.
        # Its location is inherited unless the child specifies one.
        inherited = {} if _LOCATIONS & source.keys() else table["source"]
        table["source"] = {k: v for k, v in inherited.items() if k in {*_LOCATIONS, "subdirectory"}}
        if not inherited:
            table.pop("versions", None)
    if isinstance(child.get("fetch"), dict):  # An entry is replaced completely, not merged.
        table["fetch"] = {
            k: v for k, v in table.get("fetch", {}).items() if k not in child["fetch"]
        }
    if isinstance(checks, list):
        replaced = [check.get("name") for check in checks if isinstance(check, dict)]
        table["check"] = [c for c in table.get("check", ()) if c["name"] not in replaced]
    # The base's overrides are applied later, so update them or they would undo the child's values.
    for override in table.get("override", ()):
        for key in override.keys() & child.keys() & {*_STEPS, "verify"}:
            conflicting = _shared_keys(override[key], child[key]) if key in _STEPS else child[key]
            override[key] = _merge(override[key], conflicting, (key,))
    merged: dict[str, Any] = _merge(table, child, ())
    return merged


def including(part: RecipePart, child: dict[str, Any]) -> dict[str, Any]:
    """Return a recipe's TOML table, `child`, merged onto a file that it includes, `part`.

    The included file's `define` table goes to `[cmake]` if the recipe has that table or is a binary
    recipe, and otherwise to `[wheel]`.
    """
    table: dict[str, Any] = msgspec.json.decode(msgspec.json.encode(part))
    if define := table.pop("define", None):
        table["cmake" if "cmake" in child or child.get("kind") == "binary" else "wheel"] = {
            "define": define
        }
    merged: dict[str, Any] = _merge(table, child, ())
    return merged


def _merge(base: Any, child: Any, key_path: tuple[str, ...]) -> Any:
    """Merge two TOML values: combine tables and lists, join `*FLAGS` strings, replace the rest."""
    if isinstance(base, dict) and isinstance(child, dict):
        return base | {key: _merge(base.get(key), child[key], (*key_path, key)) for key in child}
    if key_path[-1].endswith("FLAGS") and all(
        isinstance(text, str) and text for text in (base, child)
    ):
        return f"{base} {child}"
    return child if ".".join(key_path) in LISTS_THAT_REPLACE else merged_value(base, child)


def _shared_keys(base: Any, child: Any) -> Any:
    if isinstance(base, dict) and isinstance(child, dict):
        return {key: _shared_keys(base[key], child[key]) for key in child if key in base}
    return child


def with_absolute_paths(recipe: Recipe, locate: Callable[[str], Path]) -> dict[str, Any]:
    """Return a recipe as a TOML table, with every relative path made absolute."""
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
