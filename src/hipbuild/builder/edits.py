"""What a person has changed in a failed build's tree, as a patch."""

import difflib
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

_LARGEST_TEXT = 2 << 20
_MADE_FOLDERS = {".git", "__pycache__", "CMakeFiles", "node_modules"}
_MADE_FILES = (".d", ".log", ".orig", ".rej", ".swp", "~")


def keep_baseline(project: Path, baseline: Path) -> None:
    """Taken when the build fails, so that what the build itself wrote counts as no edit."""
    baseline.mkdir()
    for name in _texts_in(project):
        (baseline / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(project / name, baseline / name)


def edits_since(baseline: Path, project: Path) -> dict[str, bytes]:
    """For each changed, new or deleted text file, its part of a patch."""
    before, after = set(_texts_in(baseline)), set(_texts_in(project))
    edits = {}
    for name in sorted(before | after):
        old = (baseline / name).read_bytes() if name in before else None
        new = (project / name).read_bytes() if name in after else None
        is_output = old is None and name.endswith(_MADE_FILES)
        has_outgrown = new is None and (project / name).exists()
        if (old or b"") != (new or b"") and not (is_output or has_outgrown):
            edits[name] = _diff(name, old, new)
    return edits


@contextmanager
def counting_as_no_edit(baseline: Path, project: Path) -> Iterator[None]:
    """Text files that are written meanwhile, and that were not edited before, join the baseline."""
    edited = edits_since(baseline, project).keys()
    try:
        yield
    finally:
        for name in edits_since(baseline, project).keys() - edited:
            (baseline / name).unlink(missing_ok=True)
            if (project / name).exists():
                (baseline / name).parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(project / name, baseline / name)


def _texts_in(top: Path) -> Iterator[str]:
    for folder, folders, names in os.walk(top):
        folders[:] = [name for name in folders if not _is_made(Path(folder, name))]
        for path in (Path(folder, name) for name in names):
            is_small = (
                path.is_file() and not path.is_symlink() and path.stat().st_size < _LARGEST_TEXT
            )
            if is_small and b"\0" not in path.read_bytes():
                yield str(path.relative_to(top))


def _is_made(folder: Path) -> bool:
    is_build_tree = (folder / "CMakeCache.txt").exists()
    is_setuptools = folder.suffix == ".egg-info" or (
        folder.name == "build" and any(folder.glob("bdist.*"))
    )
    return folder.name in _MADE_FOLDERS or is_build_tree or is_setuptools


def _diff(name: str, old: bytes | None, new: bytes | None) -> bytes:
    # The tab ends a name that has spaces.
    first, second = (
        b"/dev/null" if content is None else os.fsencode(f"{side}/{name}" + "\t" * (" " in name))
        for side, content in (("a", old), ("b", new))
    )
    lines = difflib.diff_bytes(difflib.unified_diff, _lines(old), _lines(new), first, second)
    unended = b"\n\\ No newline at end of file\n"
    return b"".join(line if line.endswith(b"\n") else line + unended for line in lines)


def _lines(content: bytes | None) -> list[bytes]:
    """As git counts them: a lone CR ends no line."""
    *whole, last = (content or b"").split(b"\n")
    return [line + b"\n" for line in whole] + [last] * bool(last)
