"""`use --remove`: take out of a uv project what `use` has put in."""

import copy

from packaging.utils import canonicalize_name

from hipbuild.base.errors import InputError, suggest
from hipbuild.projects.choice.building import known_names, parse_name
from hipbuild.projects.choice.targets import builds_in_use
from hipbuild.projects.edits import ProjectEdits
from hipbuild.projects.request import Used, UseRequest
from hipbuild.projects.uv import editing, undo
from hipbuild.projects.uv.pyproject import Pyproject
from hipbuild.projects.uv.runner import ProjectUv
from hipbuild.projects.uv.site_torch import SITE_TORCH_WHEEL, undo_site_torch
from hipbuild.projects.uv.sources import release_python
from hipbuild.pytorch.packages import among
from hipbuild.wheelhouse.reader import Reader


def remove_from(project: Pyproject, request: UseRequest, uv: ProjectUv, reader: Reader) -> Used:
    """Undo the named wheels, and torch if a flag for it is given. With neither, undo all."""
    before, edits = copy.deepcopy(project), ProjectEdits(project.folder)
    noted = undo.noted_names(project)
    of_torch = [name for name in noted if name in ("torch", SITE_TORCH_WHEEL)]
    of_torch += among(noted, "own", "companions")
    with_torch = request.torch_index or request.site_torch or not request.names
    wheels = _wheels_meant(project, request, reader, [n for n in noted if n not in of_torch], uv)
    if with_torch and of_torch:
        undo_site_torch(project)
    for name in (*wheels, *(of_torch if with_torch else ())):
        if name in noted:
            undo.undo(project, name)
        else:  # The first release noted nothing.
            editing.drop(project, name)
    editing.tidy(project, [])
    if not undo.noted_names(project):
        release_python(project, edits)
    if project.table != before.table:
        undo.drop_emptied(before, project)
    for each in filter(None, (project, project.workspace)):
        edits.write_text(each.file, each.as_bytes())
    if not request.dry_run and edits.diff:
        with edits.applied(uv.lock_file) as write:
            write()
            uv.lock([], {})
    return Used(project=project.folder, packages=(), diff=edits.diff)


def _wheels_meant(
    project: Pyproject, request: UseRequest, reader: Reader, noted: list[str], uv: ProjectUv
) -> list[str]:
    if not request.names:
        only_torch = request.torch_index or request.site_torch
        return [] if only_torch else list(dict.fromkeys([*noted, *builds_in_use(project, reader)]))
    names = []
    for text in request.names:
        name: str = canonicalize_name(parse_name(text).name)
        if name not in noted:
            name = next(iter(known_names([text], reader, uv.settings)), name)
        if name not in noted and name not in builds_in_use(project, reader):
            message = f"`use` has put no {text} into this project"
            raise InputError("bad-usage", message, hint=suggest(text, noted))
        names.append(name)
    return list(dict.fromkeys(names))
