"""Git LFS keeps a short pointer in place of each large file. A pointer must never be built."""

import json
import re
from collections.abc import Iterator
from pathlib import Path

from hipbuild.base import files
from hipbuild.base.errors import MissingError
from hipbuild.base.wording import listed

_POINTER = re.compile(
    rb"version https://git-lfs\.github\.com/spec/v1\r?\n(?:ext-.*\n)*oid sha256:([0-9a-f]{64})\r?\n"
)
_LONGEST_POINTER = 1024


def pointers_in(folder: Path) -> Iterator[tuple[Path, str]]:
    """Yield each pointer below a folder, with the sha256 of the file that it stands for."""
    for path in files.files_below(folder, lambda inner: inner.name == ".git"):
        is_small = (
            path.is_file() and not path.is_symlink() and path.stat().st_size < _LONGEST_POINTER
        )
        if is_small and (found := _POINTER.match(path.read_bytes())):
            yield path, found[1].decode()


def refuse_pointers(folder: Path, project: Path, source: str) -> None:
    """Raise if the project has pointers. Those beside it are deleted, so that none can be used."""
    names = []
    for path, _ in list(pointers_in(folder)):
        if path.is_relative_to(project):
            names.append(str(path.relative_to(project)))
        else:
            path.unlink()
    if names:
        raise MissingError(
            "large-file-missing",
            f"{source} has only a Git LFS pointer in place of {listed(names)}",
            hint="install git-lfs, and in a checkout run `git lfs pull`. If the build needs none "
            f"of them, leave them out in the recipe: clean = {json.dumps(_patterns_for(names))}",
        )


def _patterns_for(names: list[str]) -> list[str]:
    if len(names) <= 3:
        return sorted(names)
    paths = map(Path, names)
    return sorted({str(p.with_name(f"*{p.suffix}")) if p.suffix else str(p) for p in paths})
