"""A build's folder as its failure left it. This needs no git, which a container may lack."""

import json
import os
import shutil
import stat
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path

from hipbuild.base import files

# Only the owner can enter this folder: a source file or a variable may be a secret.
PRIVATE = "private"
CHANGED = "changed"
"""The stamp of a file that counts as changed, whatever its state."""
SOURCE = "source"
SOURCE_COPY = f"{PRIVATE}/source"

_FILE = f"{PRIVATE}/baseline.json"
_SOURCE_NAMES = "source.names"
_NOBODYS_WORK = (PRIVATE, "tools")


@dataclass
class Baseline:
    """Files are named from the build's folder. A stamp changes when its file may have changed."""

    source: dict[str, str] = field(default_factory=dict)
    """The stamps of the files that were there before the first step. SOURCE_COPY has each."""
    made: dict[str, str] = field(default_factory=dict)
    """The stamps of all other files."""

    def save(self, root: Path) -> None:
        """Write it into the build's folder. msgspec would refuse a name that is not UTF-8."""
        files.write_atomically(root / _FILE, json.dumps(asdict(self)).encode())


def source_stamp(status: os.stat_result) -> str:
    """Return a stamp that any write changes. git then tells whether the content did."""
    return f"{status.st_size} {status.st_ctime_ns}"


def made_stamp(status: os.stat_result) -> str:
    """Return a stamp that stays when uv links the same file into another venv."""
    return f"{status.st_size} {status.st_mtime_ns}"


def files_in(root: Path) -> dict[str, os.stat_result]:
    """Return each file and link of a build's folder that could be a person's work."""

    def is_skipped(path: Path) -> bool:
        is_shell_state = path.parent == root / "home" and path.name.startswith(".")
        is_own = path.parent == root and path.name in _NOBODYS_WORK
        return is_shell_state or is_own or path.name == "__pycache__"

    found = {}
    for path in files.files_below(root, is_skipped):
        with suppress(FileNotFoundError):  # A `rebuild` may be running.
            status = path.lstat()
            is_file = stat.S_ISREG(status.st_mode) or stat.S_ISLNK(status.st_mode)
            if is_file and not is_skipped(path):
                found[str(path.relative_to(root))] = status
    return found


def note_source_files(root: Path) -> None:
    """List the source before the first step, to tell it from what the build generates."""
    tree = root / SOURCE
    names = (os.fsencode(path.relative_to(tree)) for path in files.files_below(tree))
    (root / _SOURCE_NAMES).write_bytes(b"\0".join(names))


def take_baseline(root: Path) -> None:
    """Copy the source and stamp every file, so that what the build wrote counts as no edit."""
    if not (root / _SOURCE_NAMES).exists():  # It has failed before its first step.
        note_source_files(root)
    baseline, original_names = Baseline(), source_names(root)
    for name, status in files_in(root).items():
        if name in original_names:
            copy = root / SOURCE_COPY / Path(name).relative_to(SOURCE)
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(root / name, copy, follow_symlinks=False)
            baseline.source[name] = source_stamp(status)
        else:
            baseline.made[name] = made_stamp(status)
    # The build has deleted these, so a patch could not add them.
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
