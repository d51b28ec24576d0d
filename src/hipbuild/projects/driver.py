"""`hipbuild use`: tell what kind of project it is, and hand it to the code for that kind."""

import os
from dataclasses import replace
from pathlib import Path

from hipbuild.base import files
from hipbuild.base.errors import InputError
from hipbuild.base.records import digest_of
from hipbuild.base.toml import read_toml
from hipbuild.projects.pip.conda import lines_for_conda_or_pixi
from hipbuild.projects.pip.writer import use_in_requirements
from hipbuild.projects.request import Used, UseRequest
from hipbuild.projects.uv.writer import use_in_uv_project
from hipbuild.settings.model import Settings

_OTHER_KINDS = (
    "requirements.in",
    "requirements.txt",
    "pixi.toml",
    "environment.yml",
    "environment.yaml",
)


def use(request: UseRequest, settings: Settings) -> Used:
    """Make a project take wheels of the wheelhouse. If that fails, its files stay as they were."""
    request = replace(request, path=file_or_folder(request.path))
    if request.path.suffix in (".yml", ".yaml", ".toml"):
        run = lines_for_conda_or_pixi
    elif request.path.suffix in (".txt", ".in"):
        run = use_in_requirements
    else:
        run = use_in_uv_project
    if run is not use_in_uv_project and request.place.is_optional:
        message = f"--extra and --group are for a uv project, and this is {request.path.name}"
        raise InputError("bad-usage", message, hint="leave that out")
    if request.dry_run:
        return run(request, settings)
    name = digest_of(ascii(request.path.resolve()))[:16]
    with files.locked(settings.cache_dir / "projects" / f"{name}.lock", str(request.path)):
        return run(request, settings)


def file_or_folder(path: Path) -> Path:
    """Return the folder if it is a uv project's, and else the file that has its requirements."""
    if not path.is_dir():
        return path
    pyproject = path / "pyproject.toml"
    table = read_toml(pyproject, code="bad-project") if pyproject.exists() else {}
    tools = table.get("tool") if isinstance(table.get("tool"), dict) else {}
    if tools and "pixi" in tools and not (path / "uv.lock").exists():
        return pyproject
    project = table.get("project")
    lists_its_own = isinstance(project, dict) and "dependencies" not in project.get("dynamic", ())
    others = (path / name for name in _OTHER_KINDS)
    return path if lists_its_own else next(filter(os.path.isfile, others), path)
