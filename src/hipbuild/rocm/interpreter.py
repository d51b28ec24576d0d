"""Find and describe the Python to build for. Its torch is inspected but never imported."""

import ast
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

# Runs in the user's Python. `libraries` lists the LD_LIBRARY_PATH directories that Python itself
# loads libraries from. It prints a Python literal, because importing json takes another 7 ms.
_QUERY_SCRIPT = """
import sys
sys.path = [entry for entry in sys.path if entry]
import importlib.util, os, sysconfig
libraries = [entry for entry in os.environ.get("LD_LIBRARY_PATH", "").split(":") if entry]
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
print(ascii({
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
    """A CPython interpreter."""

    executable: Path
    base_executable: Path
    """For a venv, the interpreter that it was created from."""
    version: tuple[int, int]
    abi: str
    scripts_dir: Path
    include_dir: Path
    path: tuple[str, ...]
    torch: Torch | None
    environment: dict[str, str]
    """Environment variables that the interpreter needs to start, as set by `module load`."""
    cflags: tuple[str, ...] = ()
    """The flags that Python was compiled with, which setuptools also uses for extensions."""

    def seems_to_have(self, module: str) -> bool:
        """Return whether the top-level package of `module` is on this Python's `sys.path`.

        A package that is installed in editable mode through an import hook is not found.
        """
        PathFinder.invalidate_caches()
        return bool(PathFinder.find_spec(module.partition(".")[0], list(self.path)))

    def can_install(self, wheel_tag: str) -> bool:
        """Return whether a wheel tag matches this Python's version and ABI, ignoring platform."""
        wheel_tags = tags.parse_tag(wheel_tag)
        return not wheel_tags.isdisjoint(self.supported_tags([tag.platform for tag in wheel_tags]))

    def supported_tags(self, platforms: list[str] | None = None) -> list[tags.Tag]:
        """Return the supported wheel tags, best first. `platforms` defaults to this machine's."""
        interpreter_tag = "cp{}{}".format(*self.version)
        return [
            *tags.cpython_tags(self.version, [self.abi], platforms),
            *tags.compatible_tags(self.version, interpreter_tag, platforms),
        ]


def find_interpreter(request: str | None, project_dir: Path) -> Interpreter:
    """Find and describe the Python that `request` (the value of `--python`) specifies.

    The default is the active venv, then the project's `.venv`, then `python3` on PATH.
    """
    executable = _find_requested(request, project_dir) if request else _find_default(project_dir)
    return describe_python([executable])


def describe_python(command: process.Command) -> Interpreter:
    """Describe the Python that `command` starts."""
    executable = command[0]
    result = process.run([*command, "-c", _QUERY_SCRIPT])
    try:
        info = ast.literal_eval(result.stdout.splitlines()[-1])
        major, minor = info["version"]
    except (IndexError, KeyError, SyntaxError, TypeError, ValueError):
        raise InputError(
            "bad-python",
            f"{executable} is not a working Python 3 interpreter",
            detail=result.stderr[-2000:],
            hint="specify another with --python, or run `module load` first if it needs a module",
        ) from None
    if info["implementation"] != "cpython" or (major, minor) < OLDEST_PYTHON:
        raise InputError(
            "bad-python",
            f"{executable} is {info['implementation']} {major}.{minor}",
            hint="specify CPython {}.{} or later with --python".format(*OLDEST_PYTHON),
        )
    environment = {
        "LD_LIBRARY_PATH": os.pathsep.join(info["libraries"]),
        "PYTHONHOME": os.environ.get("PYTHONHOME", ""),
    }
    return Interpreter(
        executable=Path(info["executable"]),
        base_executable=Path(info["base"]),
        version=(major, minor),
        abi=f"cp{major}{minor}{info['abiflags']}",
        scripts_dir=Path(info["scripts"]),
        include_dir=Path(info["include"]),
        cflags=tuple(info["cflags"].split()),
        path=tuple(info["path"]),
        torch=Torch.read(Path(info["torch"][0])) if info["torch"] else None,
        environment={name: value for name, value in environment.items() if value},
    )


def python_versions(
    request: Iterable[str | None], project_dir: Path
) -> tuple[tuple[int, int], ...]:
    """Return the distinct (major, minor) versions of the Pythons in `request`, sorted.

    A missing or broken Python is skipped, since the build that uses it reports the error.
    """
    versions = set()
    for name in set(request):
        with suppress(HipbuildError):
            versions.add(find_interpreter(name, project_dir).version)
    return tuple(sorted(versions))


def bare_python() -> list[str]:
    """Return a command that starts hipbuild's Python without site-packages, in any environment."""
    command = [sys.executable, "-I", "-S"]
    # A Python from `module load` needs LD_LIBRARY_PATH, which a build step may not inherit.
    maps = Path("/proc/self/maps").read_text(errors="replace").splitlines()
    loaded = {line.split(None, 5)[-1].rpartition("/")[0] for line in maps}
    directories = filter(None, os.environ.get("LD_LIBRARY_PATH", "").split(os.pathsep))
    if needed := [directory for directory in directories if os.path.realpath(directory) in loaded]:
        script = 'LD_LIBRARY_PATH=${LD_LIBRARY_PATH:+$LD_LIBRARY_PATH:}$0 exec "$@"'
        return ["/bin/sh", "-c", script, os.pathsep.join(needed), *command]
    return command


def _find_requested(request: str, project_dir: Path) -> str:
    """Return the Python executable for a venv, a program name, or a version such as >=3.11."""
    if found := shutil.which(Path(request, "bin/python")) or shutil.which(request):
        return str(found)
    if "/" in request:
        raise InputError(
            "bad-python",
            f"Python not found at {request}",
            hint="pass --python a version such as 3.12, an executable, or a venv directory",
        )
    # uv prefers the active venv and the project's, then its own Pythons, then those on PATH.
    search = ["python", "find", "--no-project", "--no-python-downloads", "--color=never"]
    result = process.run([bundled("uv"), *search, "--", request], cwd=project_dir)
    if not result.ok:
        raise InputError(
            "bad-python",
            f"Python {request} not found on this machine",
            detail=result.stderr[-2000:],
            hint=f"install it with `uv python install {shlex.quote(request)}`, or pass --python "
            "an executable or a venv directory",
        )
    return result.stdout.removesuffix("\n")


def _find_default(project_dir: Path) -> str:
    venvs = [os.environ.get("VIRTUAL_ENV"), project_dir / ".venv"]
    for candidate in (*(f"{venv}/bin/python" for venv in venvs if venv), "python3"):
        if found := shutil.which(candidate):
            return found
    raise MissingError(
        "missing-python",
        "no Python found: there is no active venv, no .venv and no python3 on PATH",
        hint="specify the Python to build for with --python",
    )
