"""`--site-torch`: reach the torch of an environment module, and keep uv from installing another."""

import os
import re
import shutil
import site
from collections.abc import Iterator
from pathlib import Path

from packaging.utils import canonicalize_name

from hipbuild.base import events
from hipbuild.base.errors import InputError, MissingError
from hipbuild.base.python_range import allows_python
from hipbuild.base.records import digest_of
from hipbuild.interpreter import Interpreter, find_interpreter
from hipbuild.projects.edits import ProjectEdits
from hipbuild.projects.uv import editing
from hipbuild.projects.uv.pyproject import Pyproject
from hipbuild.projects.vendor import add_made_wheel
from hipbuild.pytorch.packages import Family, among

SITE_TORCH_WHEEL = "hipbuild-site-torch"
"""A wheel that holds one .pth file. Unlike a hand-written one, it comes back with each new venv."""

_OLDEST_UV = ">=0.9.8"
_PROVIDED: tuple[Family, ...] = ("own", "companions", "foundations")


def find_site_python(asked: str | None, venv: Path, project: Path) -> Interpreter:
    """Return a Python with a torch outside `venv`, which may be active and hold another."""
    for executable in [asked] if asked else _pythons_on_path():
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
        hint="load the module first, as in `module load py-torch`, or name its --python",
    )


def add_site_torch(
    python: Interpreter, venv: Path, project: Pyproject, edits: ProjectEdits
) -> None:
    """Make the project take `python` and its packages, and keep uv from adding another torch."""
    assert python.torch
    if not allows_python(str(project.requires_python), python.version):
        version = "{}.{}".format(*python.version)
        raise InputError(
            "bad-project",
            f"the site's torch is for Python {version}, "
            f"and the project requires {project.requires_python}",
            hint=f'write requires-python = ">={version}" in its pyproject.toml',
        )
    if not python.torch.hip:
        events.warn(f"the site's torch {python.torch.version} is not a ROCm build")
    folders = tuple(_package_folders(python, venv, project.folder))
    _add_carrier(folders, project, edits)
    for folder in {project.root.folder, project.folder}:
        if folder == project.root.folder or (folder / ".python-version").exists():
            edits.write_text(folder / ".python-version", f"{python.base_executable}\n".encode())
    project.exclude(["torch", *among(_names_in(folders), *_PROVIDED)])
    project.root.set("python-downloads", "never")
    project.root.set("required-version", project.root.setting("required-version", _OLDEST_UV))


def undo_site_torch(project: Pyproject) -> None:
    """Take the site's torch out of the project, if it is in there."""
    if editing.drop(project, SITE_TORCH_WHEEL):
        excluded = map(str, project.excluded)
        project.exclude([], admit=["torch", *among(excluded, *_PROVIDED)])


def _names_in(folders: tuple[str, ...]) -> Iterator[str]:
    # Packages count as well as distributions: PyPI's `triton` would hide that of `triton-rocm`.
    for folder in folders:
        for path in Path(folder).glob("*/"):
            if path.name.endswith("-info") or (path / "__init__.py").exists():
                yield canonicalize_name(re.split(r"[-.]", path.name)[0])


def _pythons_on_path() -> Iterator[str]:
    folders = os.environ.get("PATH", os.defpath).split(os.pathsep)
    found = (shutil.which(name, path=f) for f in folders for name in ("python3", "python"))
    yield from dict.fromkeys(filter(None, found))


def _package_folders(python: Interpreter, venv: Path, project: Path) -> Iterator[str]:
    """Yield the folders of torch and of the other loaded modules, but not the user's own."""
    assert python.torch
    personal = (venv, project, Path(site.getuserbase(), "lib"))
    for folder in dict.fromkeys(Path(entry).absolute() for entry in python.path):
        has_packages = any(folder.glob("*-info")) or folder.name.endswith("-packages")
        if folder == python.torch.folder.parent or (
            folder.is_dir() and has_packages and not any(map(folder.is_relative_to, personal))
        ):
            yield str(folder)


def _add_carrier(folders: tuple[str, ...], project: Pyproject, edits: ProjectEdits) -> None:
    # Only a new version reaches an existing venv.
    version = f"1+h{digest_of(ascii(folders))[:8]}"
    # As code, since Python reads a .pth file in the locale's encoding.
    line = f"import sys; sys.path += [p for p in {folders!a} if p not in sys.path]\n"
    add_made_wheel(SITE_TORCH_WHEEL, version, {f"{SITE_TORCH_WHEEL}.pth": line}, project, edits)
