"""Find ROCm installations through environment variables, PATH, AMD's pip SDK and /opt/rocm."""

import os
import shutil
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from packaging.version import InvalidVersion, Version

from hipbuild.base import process
from hipbuild.base.errors import MissingError
from hipbuild.rocm.toolchain.layouts import contains_hip, core_of, newest_first

_VARIABLES = ("ROCM_PATH", "ROCM_HOME", "HIP_PATH")
_DEFAULT_LOCATIONS = ("opt/rocm", "opt/rocm/core", "opt/rocm/core-*", "opt/rocm-*", "usr")


@dataclass(frozen=True)
class FoundRocm:
    """A directory that may contain ROCm, and how it was found."""

    root: Path
    found_by: str
    rocm: Version | None = None
    ambient: bool = True
    """Whether this ROCm was selected by the user's environment or by `--rocm`.

    If so, variables such as HIP_CLANG_PATH may supply parts that are outside `root`.
    """


def discover(scripts_dir: Path | None, system: Path = Path("/")) -> Iterator[FoundRocm]:
    """Yield each ROCm installation on this machine, those named by the environment first."""
    seen = set()
    for location in _locations(scripts_dir, system):
        root = core_of(location.root)
        if contains_hip(root) and root.resolve() not in seen:
            seen.add(root.resolve())
            yield replace(location, root=root)


def _locations(scripts_dir: Path | None, system: Path) -> Iterator[FoundRocm]:
    for variable in _VARIABLES:
        if directory := os.environ.get(variable):
            yield FoundRocm(Path(directory).absolute(), variable)
    for search in (str(scripts_dir or ""), None):
        program = shutil.which("rocm-sdk", path=search)
        sdk = ask_sdk(Path(program)) if program else None
        if sdk:
            yield sdk
    if program := shutil.which("hipconfig") or shutil.which("hipcc"):
        # /usr/bin/hipcc may be a link into /opt/rocm.
        prefix = Path(program).parent.resolve().parent
        yield FoundRocm(
            prefix if contains_hip(prefix) else Path(program).resolve().parents[1], "PATH"
        )
    if directory := os.environ.get("CONDA_PREFIX"):
        yield FoundRocm(Path(directory), "CONDA_PREFIX")
    for root in newest_first(system, _DEFAULT_LOCATIONS):
        yield FoundRocm(root, "its usual place", ambient=False)


def ask_sdk(program: Path) -> FoundRocm | None:
    """Locate AMD's pip SDK by running its `rocm-sdk` program. Return None without `rocm[devel]`."""
    try:
        root = process.run([program, "path", "--root"])
        version = Version(process.run([program, "version"]).stdout)
    except (InvalidVersion, MissingError):
        return None
    if not (root.ok and root.stdout.strip()):
        return None
    return FoundRocm(Path(root.stdout.splitlines()[-1]), "rocm-sdk", version, ambient=False)
