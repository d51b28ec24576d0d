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
"""A stamp that never matches, so that its file always counts as changed."""
SOURCE = "source"
SOURCE_COPY = f"{PRIVATE}/source"

_FILE = f"{PRIVATE}/baseline.json"
_SOURCE_NAMES = "source.names"
_INTERNAL_DIRECTORIES = (PRIVATE, "tools")


@dataclass
class Baseline:
    """A stamp for each file, by its path relative to the build directory.

    A stamp is a size and a timestamp, and changes whenever the file may have changed.
    """

    source: dict[str, str] = field(default_factory=dict)
    """The files that existed before the first step. SOURCE_COPY has a copy of each."""
    made: dict[str, str] = field(default_factory=dict)
    """All other files, which the build generated."""

    def save(self, root: Path) -> None:
        """Save the baseline. This uses json, because msgspec rejects names that are not UTF-8."""
        files.write_atomically(root / _FILE, json.dumps(asdict(self)).encode())


def source_stamp(status: os.stat_result) -> str:
    """Return a stamp that changes on any write. git later checks whether the content changed."""
    return f"{status.st_size} {status.st_ctime_ns}"


def made_stamp(status: os.stat_result) -> str:
    """Return a stamp that does not change when uv hard-links the file into another venv."""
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
    """List the source files before the first step, to distinguish them from generated files."""
    tree = root / SOURCE
    names = (os.fsencode(path.relative_to(tree)) for path in files.files_below(tree))
    (root / _SOURCE_NAMES).write_bytes(b"\0".join(names))


def take_baseline(root: Path) -> None:
    """Copy the source and stamp every file, so that the build's output is not seen as an edit."""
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
    """Return the baseline. If it is missing or damaged, every file counts as an edit."""
    try:
        stored = json.loads((root / _FILE).read_bytes())
        return Baseline(source=stored["source"], made=stored["made"])
    except (FileNotFoundError, ValueError, LookupError, TypeError):
        return Baseline()


def source_names(root: Path) -> set[str]:
    """Return the source files from before the first step, relative to `root`."""
    listing = os.fsdecode((root / _SOURCE_NAMES).read_bytes())
    return {f"{SOURCE}/{name}" for name in listing.split("\0") if name}
