"""Remove the files that a recipe excludes from an artifact."""

import fnmatch
from collections.abc import Iterable
from pathlib import Path

from hipbuild.base import events, files
from hipbuild.base.wording import format_list


def exclude(tree: Path, patterns: Iterable[str], key: str) -> None:
    """Delete the paths in `tree` that match `patterns`, except in a .dist-info directory.

    `key` is the recipe key that listed the patterns, for the warning when one matches nothing.
    """
    paths = (path.relative_to(tree) for path in tree.rglob("*"))
    names = [str(path) for path in paths if not path.parts[0].endswith(".dist-info")]
    for pattern in patterns:
        matches = fnmatch.filter(names, pattern.rstrip("/"))
        if not matches:
            events.warn(
                f"{key}: {pattern} matches nothing; patterns are relative to the archive's root, "
                f"which contains {format_list(sorted(name for name in names if '/' not in name))}"
            )
        for name in matches:
            files.remove(tree / name)
