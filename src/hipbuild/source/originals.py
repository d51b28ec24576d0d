"""The names that a project had before its build, which tell its own files from generated ones."""

import os
from pathlib import Path

from hipbuild.files import files_below


def note_originals(tree: Path, project: Path) -> None:
    names = (os.fsencode(path.relative_to(project)) for path in files_below(project))
    _listing(tree).write_bytes(b"\0".join(names))


def originals_of(tree: Path) -> set[str]:
    return set(os.fsdecode(_listing(tree).read_bytes()).split("\0"))


def _listing(tree: Path) -> Path:
    return tree.with_name(f"{tree.name}.names")
