"""`hipbuild shell`: a failed build's tree and environment, and the edits made there."""

import json
import os
import shlex
import shutil
import sys
from collections.abc import Sequence
from pathlib import Path

from hipbuild.base import events, files, process
from hipbuild.base.errors import InputError
from hipbuild.base.wording import listed
from hipbuild.builder.steps.failed import FailedBuild
from hipbuild.builder.steps.isolation import isolating
from hipbuild.recipe.lookup import built_in_dir

# For the person, and not for the build.
_TERMINAL_VARIABLES = ("COLORTERM", "DISPLAY", "EDITOR", "PAGER", "TERM", "TERMINFO", "VISUAL")
_REBUILD = """\
import pathlib, sys
from hipbuild.builder.steps.failed import FailedBuild
from hipbuild.builder.steps.workspace import Workspace
cache, tree = map(pathlib.Path, sys.argv[1:3])
sys.exit(FailedBuild.open(Workspace(cache, tree.name, tree.parent)).repeat_last_step())
"""


def open_shell(build: FailedBuild, command: Sequence[str], *, to_stderr: bool) -> int:
    """Run a shell, or `command`, in a failed build's tree, and return its exit status."""
    workspace, step = build.workspace, build.record.step
    with files.locked(workspace.lock_file, f"the build {workspace.name}"):
        variables = dict(step.variables if step else os.environ)
        variables |= {name: os.environ[name] for name in _TERMINAL_VARIABLES if name in os.environ}
        if step:
            places = map(str, (workspace.cache_dir, workspace.root))
            again = shlex.join([sys.executable, "-E", "-c", _REBUILD, *places])
            files.write_script(workspace / "tools/rebuild", f"#!/bin/sh\ncd / && exec {again}\n")
            if not command:
                events.note(f"`rebuild` repeats its last step ({step.title}); `exit` leaves")
        shell = os.environ.get("SHELL") or shutil.which("bash") or "sh"
        words = command or [shell]
        if workspace.mounts_file.exists() and shutil.which(words[0], path=variables.get("PATH")):
            words = [*isolating(workspace.mounts_file, cut_network=False), *words]
        return process.attached(words, cwd=build.project, env=variables, to_stderr=to_stderr)


def save_patch(build: FailedBuild, path: Path) -> list[str]:
    """Write the edits as a patch, and return the files in it, named from the project's folder."""

    def from_project(names: list[str]) -> list[str]:
        return [os.path.relpath(name, build.record.project) for name in names]

    edits = build.edits()
    if edits.git_error:
        raise edits.git_error
    if edits.left_out:
        names = listed(from_project(edits.left_out))
        events.warn(f"left out, as generated or not part of the source: {names}")
    if not edits.patch:
        raise InputError(
            "no-edits",
            f"no file of the source in {build.project} has changed since the build failed",
            hint=f"edit them there, or in `hipbuild shell {build.workspace.name}`",
        )
    if os.path.lexists(path) and not (path.is_file() and path.read_bytes() == edits.patch):
        raise InputError("name-clash", f"{path} is there already", hint="choose another name")
    files.write_atomically(path, edits.patch)
    return from_project(edits.in_patch)


def lines_for_recipe(build: FailedBuild, patch: Path) -> list[str]:
    """Return the TOML that adds a saved patch to the recipe, by a path that works anywhere."""
    patch = patch.parent.resolve() / patch.name
    recipe, lines = build.recipe_path, []
    folder = Path(build.record.recipe_folder or recipe.parent)
    if folder == built_in_dir().resolve():
        folder = patch.parent
        lines = [
            f"# {recipe.stem} is built in, so put these lines into a new recipe beside the patch.",
            "schema = 1",
            f'extends = "{recipe.stem}"',
        ]
    relative = os.path.relpath(patch, folder)
    return [*lines, "[[patch]]", f"file = {json.dumps(relative, ensure_ascii=False)}"]
