"""The names that a project had before its build, which tell its own files from generated ones."""

import os
from pathlib import Path

from hipbuild.files import files_below


def note_originals(tree: Path, _project: Path) -> None:
    names = (os.fsencode(path.relative_to(tree)) for path in files_below(tree))
    _listing(tree).write_bytes(b"\0".join(names))


def _listing(tree: Path) -> Path:
    return tree.with_name(f"{tree.name}.names")
