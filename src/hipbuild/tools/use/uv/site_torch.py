"""`--site-torch`: use the torch of an environment module, and keep uv from installing another."""

import os
import re
import shutil
import site
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

from packaging.utils import canonicalize_name

from hipbuild.base import events, files
from hipbuild.base.errors import InputError, MissingError
from hipbuild.base.lockfile import LockedPackage
from hipbuild.base.records import digest_of
from hipbuild.rocm.interpreter import Interpreter, find_interpreter
from hipbuild.rocm.torch.packages import Family, among
from hipbuild.tools.use.edits import ProjectEdits
from hipbuild.tools.use.uv import editing, undo
from hipbuild.tools.use.uv.pyproject import Pyproject

WHEEL = "hipbuild-site-torch"
"""The name of a generated wheel whose .pth file adds the module's packages to `sys.path`.

The project depends on this wheel, so uv installs it in every new venv.
"""

_PROVIDED: tuple[Family, ...] = ("own", "companions", "foundations")
_SETTINGS = ("exclude-dependencies", "python-downloads", "required-version")
_PYTHON_FILE = ".python-version"


def find_python(requested: str | None, venv: Path, project: Path) -> Interpreter:
    """Find an interpreter whose torch is installed outside the project's `venv`.

    Try `requested` if it is given, and otherwise each Python on PATH.
    """
    directories = os.environ.get("PATH", os.defpath).split(os.pathsep)
    on_path = (
        shutil.which(name, path=directory)
        for directory in directories
        for name in ("python3", "python")
    )
    for executable in [requested] if requested else dict.fromkeys(filter(None, on_path)):
        try:
            python = find_interpreter(executable, project)
        except InputError:
            if requested:
                raise
            continue
        if python.torch and not python.torch.directory.is_relative_to(venv):
            return python
    searched = requested or "any Python on PATH"
    raise MissingError(
        "missing-torch",
        f"torch was not found outside {venv} for {searched}",
        hint="load the module first, as in `module load py-torch`, or specify its --python",
    )


def add(python: Interpreter, venv: Path, project: Pyproject, edits: ProjectEdits) -> None:
    """Make a uv project use `python` and its installed packages, and exclude any other torch."""
    assert python.torch
    if python.version[1] not in project.python_minors:
        version = "{}.{}".format(*python.version)
        raise InputError(
            "bad-project",
            f"the site's torch is for Python {version}, "
            f"but the project requires {project.requires_python}",
            hint=f'set requires-python = ">={version}" in its pyproject.toml',
        )
    if not python.torch.hip:
        events.warn(f"the site's torch {python.torch.version} is not a ROCm build")
    root = project.root
    if not project.requirements(WHEEL):
        original = {key: root.setting(key) for key in _SETTINGS if root.setting(key)}
        for key, file in _python_files(project).items():
            if content := files.content_of(file):
                original[key] = content.decode(errors="replace")
        undo.store(project, undo.notes_of(project) | {WHEEL: {"settings": [original]}})
    directories = tuple(_package_directories(python, venv, project.directory))
    # uv only reinstalls the wheel in an existing venv if its version changes.
    version = f"1+h{digest_of(ascii(directories))[:8]}"
    # Use an import line, because Python decodes plain paths in a .pth file by the locale.
    line = f"import sys; sys.path += [p for p in {directories!a} if p not in sys.path]\n"
    wheel, _ = edits.add_generated(WHEEL, version, {f"{WHEEL}.pth": line})
    editing.require_file(project, WHEEL, version, wheel)
    for file in _python_files(project).values():
        edits.set_text(file, f"{python.base_executable}\n".encode())
    project.exclude(["torch", *among(_names_in(directories), *_PROVIDED)])
    root.set("python-downloads", "never")
    root.set("required-version", root.setting("required-version", ">=0.9.8"))


def remove(project: Pyproject, edits: ProjectEdits) -> None:
    """Undo the changes that `--site-torch` made to a project.

    hipbuild 0.2.0 did not record the original Python settings, so those are not restored in a
    project that it edited.
    """
    if not editing.drop(project, WHEEL):
        return
    notes = undo.notes_of(project)
    added = {"torch", *among(map(str, project.excluded), *_PROVIDED)}
    for original in notes.pop(WHEEL, {}).get("settings", []):
        added -= set(map(str, original.get(_SETTINGS[0], ())))
        for key in _SETTINGS[1:]:
            project.root.set(key, original.get(key))
        for key, file in _python_files(project).items():
            # A member's file that is not in the record was created later, by the user.
            if key in original or key == _PYTHON_FILE:
                edits.set_text(file, original.get(key, "").encode() or None)
    project.exclude([], admit=added)
    undo.store(project, notes)


def check(locked: Collection[LockedPackage], venv: Path) -> None:
    """Raise an error if uv.lock has a torch, and warn if `venv` has one.

    Either would shadow the torch from the environment module.
    """
    if any(package.name == "torch" for package in locked):
        message = "uv locked a torch despite exclude-dependencies; the project was not modified"
        raise MissingError("lock-failed", message, hint="use uv 0.9.8 or later")
    if any(venv.glob("lib/*/site-packages/torch")):
        events.warn(f"{venv} contains a torch that shadows the site's; run `uv sync` to remove it")


def _python_files(project: Pyproject) -> dict[str, Path]:
    """Return the .python-version files to overwrite, by their keys in the undo record.

    These are the workspace root's file, and a member's own file if it has one.
    """
    paths = {_PYTHON_FILE: project.root.directory / _PYTHON_FILE}
    own = project.directory / _PYTHON_FILE
    if own != paths[_PYTHON_FILE] and own.exists():
        paths[f"member{_PYTHON_FILE}"] = own
    return paths


def _names_in(directories: Sequence[str]) -> Iterator[str]:
    # Import names count too: PyPI's `triton` would shadow the module of `triton-rocm`.
    for directory in directories:
        for path in Path(directory).glob("*/"):
            if path.name.endswith("-info") or (path / "__init__.py").exists():
                yield canonicalize_name(re.split(r"[-.]", path.name)[0])


def _package_directories(python: Interpreter, venv: Path, project: Path) -> Iterator[str]:
    """Yield the `sys.path` directories that contain torch or other system-provided packages.

    Directories in the venv, the project or the user's site-packages are skipped, unless torch is
    installed there.
    """
    assert python.torch
    personal = (venv, project, Path(site.getuserbase(), "lib"))
    for path in dict.fromkeys(Path(entry).absolute() for entry in python.path):
        has_packages = path.is_dir() and (
            any(path.glob("*-info")) or path.name.endswith("-packages")
        )
        is_shared = has_packages and not any(map(path.is_relative_to, personal))
        if is_shared or path == python.torch.directory.parent:
            yield str(path)
