"""Record the state of a failed build's directory, so that later edits can be detected.

This does not use git, which may not be installed in a container.
"""

import json
import os
import shutil
import stat
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path

from hipbuild.base import files

# Only the owner can read this directory, since source files and variables may contain secrets.
PRIVATE = "private"
CHANGED = "changed"
"""A `Baseline` stamp that matches no file, so a file with it always counts as changed."""
SOURCE = "source"
SOURCE_COPY = f"{PRIVATE}/source"

_FILE = f"{PRIVATE}/baseline.json"
_SOURCE_NAMES = "source.names"
_INTERNAL_DIRECTORIES = (PRIVATE, "tools")


@dataclass
class Baseline:
    """A snapshot of a failed build's directory, used to detect the user's later edits.

    It maps each file's relative path to a stamp: a string with the file's size and a timestamp.
    """

    source: dict[str, str] = field(default_factory=dict)
    """Stamps of the files that existed before the build. Copies are kept under SOURCE_COPY."""
    made: dict[str, str] = field(default_factory=dict)
    """Stamps of the files that the build generated."""

    def save(self, root: Path) -> None:
        """Write the baseline into the build directory `root`."""
        # msgspec's JSON encoder rejects file names that are not UTF-8.
        files.write_atomically(root / _FILE, json.dumps(asdict(self)).encode())


def source_stamp(status: os.stat_result) -> str:
    """Return a source file's size and ctime, which change on any write to the file."""
    return f"{status.st_size} {status.st_ctime_ns}"


def made_stamp(status: os.stat_result) -> str:
    """Return a generated file's size and mtime. Its ctime would change when uv hard-links it."""
    return f"{status.st_size} {status.st_mtime_ns}"


def files_in(root: Path) -> dict[str, os.stat_result]:
    """Return every file and symlink in a build directory that the user may have edited."""

    def is_skipped(path: Path) -> bool:
        is_shell_state = path.parent == root / "home" and path.name.startswith(".")
        is_internal = path.parent == root and path.name in _INTERNAL_DIRECTORIES
        return is_shell_state or is_internal or path.name == "__pycache__"

    found = {}
    for path in files.files_below(root, is_skipped):
        with suppress(FileNotFoundError):  # A `rebuild` may be running.
            status = path.lstat()
            is_file = stat.S_ISREG(status.st_mode) or stat.S_ISLNK(status.st_mode)
            if is_file and not is_skipped(path):
                found[str(path.relative_to(root))] = status
    return found


def note_source_files(root: Path) -> None:
    """Record the source's file names before the build, to tell them from generated files."""
    tree = root / SOURCE
    names = (os.fsencode(path.relative_to(tree)) for path in files.files_below(tree))
    (root / _SOURCE_NAMES).write_bytes(b"\0".join(names))


def take_baseline(root: Path) -> None:
    """Save a `Baseline` of the build directory `root`, and a copy of its source files."""
    if not (root / _SOURCE_NAMES).exists():  # The build failed before its first step.
        note_source_files(root)
    baseline = Baseline()
    original_names = source_names(root)
    for name, status in files_in(root).items():
        if name in original_names:
            copy = root / SOURCE_COPY / Path(name).relative_to(SOURCE)
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(root / name, copy, follow_symlinks=False)
            baseline.source[name] = source_stamp(status)
        else:
            baseline.made[name] = made_stamp(status)
    # The build deleted these source files. If they are recreated, a patch must not add them again.
    baseline.made |= dict.fromkeys(original_names - baseline.source.keys(), CHANGED)
    baseline.save(root)


def read_baseline(root: Path) -> Baseline:
    """Read a build directory's `Baseline`, or return an empty one if it is missing or damaged.

    With an empty baseline, every file counts as an edit.
    """
    try:
        stored = json.loads((root / _FILE).read_bytes())
        return Baseline(source=stored["source"], made=stored["made"])
    except (FileNotFoundError, ValueError, LookupError, TypeError):
        return Baseline()


def source_names(root: Path) -> set[str]:
    """Return the file names that `note_source_files` recorded, relative to `root`."""
    listing = os.fsdecode((root / _SOURCE_NAMES).read_bytes())
    return {f"{SOURCE}/{name}" for name in listing.split("\0") if name}
