"""What a person has changed in a failed build's tree."""

import os
from collections.abc import Iterator, Set
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from hipbuild import files
from hipbuild.builder.diff import LINK, State, diff, obstacle

_LARGEST_TEXT = 2 << 20
_MADE_FOLDERS = {".git", "__pycache__", "CMakeFiles", "node_modules"}
_MADE_FILES = (".d", ".log", ".o", ".orig", ".rej", ".swp", "~")


@dataclass(frozen=True)
class Edits:
    patch: dict[str, bytes] = field(default_factory=dict)
    """For each file, its part of a patch for the source."""
    generated: dict[str, bytes] = field(default_factory=dict)
    """The same for files that the build made, which are not there when patches are applied."""
    unsavable: dict[str, str] = field(default_factory=dict)
    """Each with the reason."""

    def __bool__(self) -> bool:
        return bool(self.patch or self.generated or self.unsavable)


def keep_baseline(project: Path, baseline: Path) -> None:
    """Taken when the build fails, so that what the build itself wrote counts as no edit."""
    baseline.mkdir()
    for name in _names_in(project):
        _keep(baseline, name, _state_of(project / name))


def edits_since(baseline: Path, project: Path, originals: Set[str]) -> Edits:
    edits = Edits()
    for name, (old, new) in _changes(baseline, project).items():
        reason = obstacle(name, old, new)
        if old and name not in originals:
            if new and not reason:
                edits.generated[name] = diff(name, old, new)
        elif not old and name.endswith(_MADE_FILES):
            continue
        elif reason:
            edits.unsavable[name] = reason
        else:
            edits.patch[name] = diff(name, old, new)
    return edits


@contextmanager
def counting_as_no_edit(baseline: Path, project: Path, originals: Set[str]) -> Iterator[None]:
    """What is written meanwhile joins the baseline, but for the source's and the person's files."""
    before = _changes(baseline, project)
    own = originals | {name for name, (old, _) in before.items() if not old}
    try:
        yield
    finally:
        for name, (old, new) in _changes(baseline, project).items():
            if name not in own and (old, new) != before.get(name):
                _keep(baseline, name, new)


def _changes(baseline: Path, project: Path) -> dict[str, tuple[State | None, State | None]]:
    changes = {}
    for name in sorted({*_names_in(baseline), *_names_in(project)}):
        old, new = _state_of(baseline / name, as_kept=True), _state_of(project / name)
        if old != new:
            changes[name] = (old, new)
    return changes


def _state_of(path: Path, *, as_kept: bool = False) -> State | None:
    if path.is_symlink():
        return State(LINK, os.fsencode(path.readlink()))
    if not path.is_file():
        return None
    status = path.stat()
    content = path.read_bytes() if status.st_size < _LARGEST_TEXT else b"\0"
    if b"\0" in content and not as_kept:  # Enough to see a change, with no copy of large outputs.
        content = f"\0{status.st_size} {status.st_mtime_ns}".encode()
    return State("100755" if status.st_mode & 0o100 else "100644", content)


def _keep(baseline: Path, name: str, state: State | None) -> None:
    folders = [baseline / part for part in Path(name).parents[:-1]]
    if any(folder.is_symlink() or folder.is_file() for folder in folders):
        return  # A folder has changed its kind, and a link may lead anywhere.
    path = baseline / name
    files.remove(path)
    if not state:
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    if state.mode == LINK:
        path.symlink_to(os.fsdecode(state.content))
    else:
        with files.create(path, executable=state.mode == "100755") as file:
            file.write(state.content)


def _names_in(top: Path) -> Iterator[str]:
    return (str(path.relative_to(top)) for path in files.files_below(top, skip=_is_made))


def _is_made(folder: Path) -> bool:
    is_build_tree = (folder / "CMakeCache.txt").exists()
    is_setuptools = folder.suffix == ".egg-info" or (
        folder.name == "build" and any(folder.glob("bdist.*"))
    )
    return folder.name in _MADE_FOLDERS or is_build_tree or is_setuptools
