"""Drop from an artifact's tree what its recipe excludes."""

import fnmatch
from collections.abc import Iterable
from pathlib import Path

from hipbuild.base import events, files
from hipbuild.base.wording import listed


def exclude(tree: Path, patterns: Iterable[str], key: str) -> None:
    """Remove what matches the patterns of the recipe's `key`. A wheel's metadata stays."""
    paths = (path.relative_to(tree) for path in tree.rglob("*"))
    names = [str(path) for path in paths if not path.parts[0].endswith(".dist-info")]
    for pattern in patterns:
        matches = fnmatch.filter(names, pattern.rstrip("/"))
        if not matches:
            events.warn(
                f"{key}: {pattern} matches nothing; a pattern starts at the archive's "
                f"top, which has {listed(sorted(name for name in names if '/' not in name))}"
            )
        for name in matches:
            files.remove(tree / name)
