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
"""A wheel that contains one .pth file. Unlike a hand-written file, it is in every new venv."""

_PROVIDED: tuple[Family, ...] = ("own", "companions", "foundations")
_SETTINGS = ("exclude-dependencies", "python-downloads", "required-version")
_PYTHON_FILE = ".python-version"


def find_python(asked: str | None, venv: Path, project: Path) -> Interpreter:
    """Return a Python that has a torch outside `venv`, which may be active and have its own."""
    directories = os.environ.get("PATH", os.defpath).split(os.pathsep)
    on_path = (shutil.which(name, path=d) for d in directories for name in ("python3", "python"))
    for executable in [asked] if asked else dict.fromkeys(filter(None, on_path)):
        try:
            python = find_interpreter(executable, project)
        except InputError:
            if asked:
                raise
            continue
        if python.torch and not python.torch.folder.is_relative_to(venv):
            return python
    raise MissingError(
        "missing-torch",
        f"{asked or 'no Python on PATH'} has {'no' if asked else 'a'} torch outside {venv}",
        hint="load the module first, as in `module load py-torch`, or specify its --python",
    )


def add(python: Interpreter, venv: Path, project: Pyproject, edits: ProjectEdits) -> None:
    """Make the project use `python` and its packages, and keep uv from adding another torch."""
    assert python.torch
    if python.version[1] not in project.python_minors:
        version = "{}.{}".format(*python.version)
        raise InputError(
            "bad-project",
            f"the site's torch is for Python {version}, "
            f"and the project requires {project.requires_python}",
            hint=f'write requires-python = ">={version}" in its pyproject.toml',
        )
    if not python.torch.hip:
        events.warn(f"the site's torch {python.torch.version} is not a ROCm build")
    root = project.root
    if not project.requirements(WHEEL):
        former = {key: root.setting(key) for key in _SETTINGS if root.setting(key)}
        if content := files.content_of(root.directory / _PYTHON_FILE):
            former[_PYTHON_FILE] = content.decode(errors="replace")
        undo.store(project, undo.notes_of(project) | {WHEEL: {"settings": [former]}})
    directories = tuple(_package_directories(python, venv, project.directory))
    # Only a new version is installed into an existing venv.
    version = f"1+h{digest_of(ascii(directories))[:8]}"
    # This is code, because Python reads the paths in a .pth file in the locale's encoding.
    line = f"import sys; sys.path += [p for p in {directories!a} if p not in sys.path]\n"
    wheel, _ = edits.add_generated(WHEEL, version, {f"{WHEEL}.pth": line})
    editing.require_file(project, WHEEL, version, wheel)
    for file in {root.directory / _PYTHON_FILE, *project.directory.glob(_PYTHON_FILE)}:
        edits.set_text(file, f"{python.base_executable}\n".encode())
    project.exclude(["torch", *among(_names_in(directories), *_PROVIDED)])
    root.set("python-downloads", "never")
    root.set("required-version", root.setting("required-version", ">=0.9.8"))


def remove(project: Pyproject, edits: ProjectEdits) -> None:
    """Undo `add`. hipbuild 0.2.0 did not record the settings, so its own stay."""
    if not editing.drop(project, WHEEL):
        return
    notes = undo.notes_of(project)
    added = {"torch", *among(map(str, project.excluded), *_PROVIDED)}
    for former in notes.pop(WHEEL, {}).get("settings", []):
        added -= set(map(str, former.get(_SETTINGS[0], ())))
        for key in _SETTINGS[1:]:
            project.root.set(key, former.get(key))
        content = former.get(_PYTHON_FILE, "").encode()
        edits.set_text(project.root.directory / _PYTHON_FILE, content or None)
    project.exclude([], admit=added)
    undo.store(project, notes)


def check(locked: Collection[LockedPackage], venv: Path) -> None:
    """Check that no other torch hides the site's."""
    if any(each.name == "torch" for each in locked):
        message = "uv locked a torch despite exclude-dependencies; the project is left as it was"
        raise MissingError("lock-failed", message, hint="use uv 0.9.8 or later")
    if any(venv.glob("lib/*/site-packages/torch")):
        events.warn(f"{venv} has a torch that hides the site's. `uv sync` removes it")


def _names_in(directories: Sequence[str]) -> Iterator[str]:
    # Import names count too: PyPI's `triton` would hide the module of `triton-rocm`.
    for directory in directories:
        for path in Path(directory).glob("*/"):
            if path.name.endswith("-info") or (path / "__init__.py").exists():
                yield canonicalize_name(re.split(r"[-.]", path.name)[0])


def _package_directories(python: Interpreter, venv: Path, project: Path) -> Iterator[str]:
    """Yield the directories of torch and of the other loaded modules, but not the user's own."""
    assert python.torch
    personal = (venv, project, Path(site.getuserbase(), "lib"))
    for path in dict.fromkeys(Path(entry).absolute() for entry in python.path):
        has_packages = path.is_dir() and (
            any(path.glob("*-info")) or path.name.endswith("-packages")
        )
        is_shared = has_packages and not any(map(path.is_relative_to, personal))
        if is_shared or path == python.torch.folder.parent:
            yield str(path)
