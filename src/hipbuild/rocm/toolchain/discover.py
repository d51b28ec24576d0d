"""Where a machine may have ROCm: variables, PATH, AMD's pip SDK, and the usual folders."""

import os
import shutil
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from packaging.version import InvalidVersion, Version

from hipbuild.base import process
from hipbuild.base.errors import MissingError
from hipbuild.rocm.toolchain.layouts import core_of, holds_hip, newest_first

_VARIABLES = ("ROCM_PATH", "ROCM_HOME", "HIP_PATH")
_USUAL_FOLDERS = ("opt/rocm", "opt/rocm/core", "opt/rocm/core-*", "opt/rocm-*", "usr")


@dataclass(frozen=True)
class FoundRocm:
    """A folder that may hold a ROCm, and how it was found."""

    root: Path
    found_by: str
    rocm: Version | None = None
    ambient: bool = True
    """The user's environment points at it, so that environment may also complete it."""


def discover(scripts_dir: Path | None, system: Path = Path("/")) -> Iterator[FoundRocm]:
    """Yield each folder that holds HIP once, first those that the user's environment names."""
    seen = set()
    for place in _places(scripts_dir, system):
        root = core_of(place.root)
        if holds_hip(root) and root.resolve() not in seen:
            seen.add(root.resolve())
            yield replace(place, root=root)


def _places(scripts_dir: Path | None, system: Path) -> Iterator[FoundRocm]:
    for variable in _VARIABLES:
        if folder := os.environ.get(variable):
            yield FoundRocm(Path(folder).absolute(), variable)
    for search in (str(scripts_dir or ""), None):
        program = shutil.which("rocm-sdk", path=search)
        sdk = ask_sdk(Path(program)) if program else None
        if sdk:
            yield sdk
    if program := shutil.which("hipconfig") or shutil.which("hipcc"):
        # /usr/bin/hipcc may be a link into /opt/rocm.
        beside = Path(program).parent.resolve().parent
        yield FoundRocm(beside if holds_hip(beside) else Path(program).resolve().parents[1], "PATH")
    if folder := os.environ.get("CONDA_PREFIX"):
        yield FoundRocm(Path(folder), "CONDA_PREFIX")
    for root in newest_first(system, _USUAL_FOLDERS):
        yield FoundRocm(root, "its usual place", ambient=False)


def ask_sdk(program: Path) -> FoundRocm | None:
    """Return the development tree of AMD's pip SDK, or None if it lacks `rocm[devel]`."""
    try:
        root = process.run([program, "path", "--root"])
        version = Version(process.run([program, "version"]).stdout)
    except (InvalidVersion, MissingError):
        return None
    if not (root.ok and root.stdout.strip()):
        return None
    return FoundRocm(Path(root.stdout.splitlines()[-1]), "rocm-sdk", version, ambient=False)
