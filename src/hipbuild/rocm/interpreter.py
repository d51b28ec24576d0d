"""The Python to build for, and its torch. Torch is read, never imported."""

import json
import os
import shlex
import shutil
import sys
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from importlib.machinery import PathFinder
from pathlib import Path

from packaging import tags

from hipbuild.base import process
from hipbuild.base.bundled_programs import bundled
from hipbuild.base.errors import HipbuildError, InputError, MissingError
from hipbuild.rocm.torch.installed import Torch

OLDEST_PYTHON = (3, 9)

# Runs in the user's Python. `libraries` are the LD_LIBRARY_PATH folders that it cannot do without.
_QUESTION = """
import sys
sys.path = [entry for entry in sys.path if entry]
import importlib.util, json, os, sysconfig
libraries = [folder for folder in os.environ.get("LD_LIBRARY_PATH", "").split(":") if folder]
if libraries:
    for module in ("bz2", "ctypes", "hashlib", "lzma", "ssl", "zlib"):
        try:
            __import__(module)
        except ImportError:
            pass
    with open("/proc/self/maps") as maps:
        loaded = {os.path.dirname(line.split(None, 5)[-1]) for line in maps}
    libraries = [os.path.abspath(f) for f in libraries if os.path.realpath(f) in loaded]
torch = importlib.util.find_spec("torch")
print()
print(json.dumps({
    "executable": sys.executable,
    "base": getattr(sys, "_base_executable", None) or sys.executable,
    "version": sys.version_info[:2],
    "implementation": sys.implementation.name,
    "abiflags": sys.abiflags,
    "scripts": sysconfig.get_path("scripts"),
    "include": sysconfig.get_path("include"),
    "cflags": sysconfig.get_config_var("CFLAGS") or "",
    "path": sys.path,
    "libraries": libraries,
    "torch": list(torch.submodule_search_locations or ()) if torch else [],
}))
"""


@dataclass(frozen=True, kw_only=True)
class Interpreter:
    """A CPython, as it describes itself."""

    executable: Path
    base_executable: Path
    """The one that it was made from, if it is a venv's."""
    version: tuple[int, int]
    abi: str
    scripts_dir: Path
    include_dir: Path
    path: tuple[str, ...]
    torch: Torch | None
    environment: dict[str, str]
    """Variables that it needs to start, as a module system's Python does."""
    cflags: tuple[str, ...] = ()
    """The flags that it was compiled with, which setuptools also uses for extensions."""

    def seems_to_have(self, module: str) -> bool:
        """Return whether `module` is on its path, ignoring the finders of editable installs."""
        PathFinder.invalidate_caches()
        return bool(PathFinder.find_spec(module.partition(".")[0], list(self.path)))

    def can_install(self, wheel_tag: str) -> bool:
        """Return whether a wheel of this tag suits its version and ABI, on whatever platform."""
        wheel_tags = tags.parse_tag(wheel_tag)
        return not wheel_tags.isdisjoint(self.supported_tags([tag.platform for tag in wheel_tags]))

    def supported_tags(self, platforms: list[str] | None = None) -> list[tags.Tag]:
        """Return the tags of the wheels that it takes, best first; by default on this machine."""
        own = "cp{}{}".format(*self.version)
        return [
            *tags.cpython_tags(self.version, [self.abi], platforms),
            *tags.compatible_tags(self.version, own, platforms),
        ]


def find_interpreter(asked: str | None, project_dir: Path) -> Interpreter:
    """Describe the Python that was asked for, or else the active venv's, .venv's or PATH's."""
    return describe_python([_named(asked, project_dir) if asked else _default(project_dir)])


def describe_python(command: process.Command) -> Interpreter:
    """Describe the Python that `command` starts."""
    executable = command[0]
    result = process.run([*command, "-c", _QUESTION])
    try:
        answer = json.loads(result.stdout.splitlines()[-1])
        major, minor = answer["version"]
    except (IndexError, KeyError, TypeError, ValueError):
        raise InputError(
            "bad-python",
            f"{executable} does not run as Python 3",
            detail=result.stderr[-2000:],
            hint="name another with --python; if it belongs to a module, load that first",
        ) from None
    if answer["implementation"] != "cpython" or (major, minor) < OLDEST_PYTHON:
        raise InputError(
            "bad-python",
            f"{executable} is {answer['implementation']} {major}.{minor}",
            hint="name a CPython {}.{} or later with --python".format(*OLDEST_PYTHON),
        )
    environment = {
        "LD_LIBRARY_PATH": os.pathsep.join(answer["libraries"]),
        "PYTHONHOME": os.environ.get("PYTHONHOME", ""),
    }
    return Interpreter(
        executable=Path(answer["executable"]),
        base_executable=Path(answer["base"]),
        version=(major, minor),
        abi=f"cp{major}{minor}{answer['abiflags']}",
        scripts_dir=Path(answer["scripts"]),
        include_dir=Path(answer["include"]),
        cflags=tuple(answer["cflags"].split()),
        path=tuple(answer["path"]),
        torch=Torch.read(Path(answer["torch"][0])) if answer["torch"] else None,
        environment={name: value for name, value in environment.items() if value},
    )


def python_versions(asked: Iterable[str | None], project_dir: Path) -> tuple[tuple[int, int], ...]:
    """Return the versions of these Pythons. One that does not run is left to its own build."""
    versions = set()
    for name in set(asked):
        with suppress(HipbuildError):
            versions.add(find_interpreter(name, project_dir).version)
    return tuple(sorted(versions))


def bare_python() -> list[str]:
    """Return the command that starts hipbuild's own Python without site-packages, anywhere."""
    command = [sys.executable, "-I", "-S"]
    # A module's Python needs its libraries, and a step's environment may not have them.
    maps = Path("/proc/self/maps").read_text(errors="replace").splitlines()
    loaded = {line.split(None, 5)[-1].rpartition("/")[0] for line in maps}
    folders = filter(None, os.environ.get("LD_LIBRARY_PATH", "").split(os.pathsep))
    if needed := [folder for folder in folders if os.path.realpath(folder) in loaded]:
        script = 'LD_LIBRARY_PATH=${LD_LIBRARY_PATH:+$LD_LIBRARY_PATH:}$0 exec "$@"'
        return ["/bin/sh", "-c", script, os.pathsep.join(needed), *command]
    return command


def _named(asked: str, project_dir: Path) -> str:
    """Return the executable for a venv, a program, or a request such as 3.12 or >=3.11."""
    if found := shutil.which(Path(asked, "bin/python")) or shutil.which(asked):
        return str(found)
    if "/" in asked:
        raise InputError(
            "bad-python",
            f"there is no Python at {asked}",
            hint="give --python a version such as 3.12, a program, or the directory of a venv",
        )
    # uv prefers the active venv and the project's, then its own Pythons, then those on PATH.
    search = ["python", "find", "--no-project", "--no-python-downloads", "--color=never"]
    result = process.run([bundled("uv"), *search, "--", asked], cwd=project_dir)
    if not result.ok:
        raise InputError(
            "bad-python",
            f"there is no Python {asked} on this machine",
            detail=result.stderr[-2000:],
            hint=f"install it with `uv python install {shlex.quote(asked)}`, or give --python a "
            "program or the directory of a venv",
        )
    return result.stdout.removesuffix("\n")


def _default(project_dir: Path) -> str:
    venvs = [os.environ.get("VIRTUAL_ENV"), project_dir / ".venv"]
    for candidate in (*(f"{venv}/bin/python" for venv in venvs if venv), "python3"):
        if found := shutil.which(candidate):
            return found
    raise MissingError(
        "missing-python",
        "there is no active venv, no .venv and no python3 on PATH",
        hint="name the Python to build for with --python",
    )
