"""`hipbuild shell`: a failed build's tree and environment, and the edits made there."""

import os
import shlex
import shutil
import sys
from collections.abc import Sequence
from pathlib import Path

from hipbuild import events, files, process
from hipbuild.builder import FailedBuild, failed_builds
from hipbuild.config import Settings
from hipbuild.errors import InputError
from hipbuild.gfx import names_of, parse_targets
from hipbuild.recipe import load_recipe

# For the person, and not for the build.
_TERMINAL_VARIABLES = ("COLORTERM", "DISPLAY", "EDITOR", "PAGER", "TERM", "TERMINFO", "VISUAL")
_REBUILD = """\
import pathlib, sys
from hipbuild.builder import FailedBuild, Workspace
sys.exit(FailedBuild.open(Workspace(pathlib.Path(sys.argv[1]), sys.argv[2])).repeat_last_step())
"""


def find_failed_build(asked: str, settings: Settings) -> FailedBuild:
    """The recipe's latest, for the targets if there are any."""
    name = load_recipe(asked, settings.recipe_dirs).recipe.name
    targets = parse_targets(settings.arch)
    for build in failed_builds(settings.cache_dir):
        is_for_them = not targets or set(map(str, targets)) & set(build.record.targets)
        if build.record.recipe == name and is_for_them:
            return build
    raise InputError(
        "no-failed-build",
        f"the cache has no failed build of {name}" + f" for {names_of(targets)}" * bool(targets),
        hint="a tree is kept only when a patch, a step or a check fails; build it first",
    )


def open_shell(build: FailedBuild, command: Sequence[str]) -> int:
    """Return the exit status of the shell, or of `command`."""
    workspace, step = build.workspace, build.record.step
    with files.locked(workspace.lock_file, f"the build {workspace.name}"):
        variables = dict(step.variables if step else os.environ)
        variables |= {name: os.environ[name] for name in _TERMINAL_VARIABLES if name in os.environ}
        if step:
            again = [sys.executable, "-E", "-c", _REBUILD, str(workspace.cache_dir), workspace.name]
            with files.create(workspace / "tools/rebuild", executable=True) as script:
                script.write(os.fsencode(f"#!/bin/sh\ncd / && exec {shlex.join(again)}\n"))
        if not command:
            events.note(
                f"{build.record.recipe} for {', '.join(build.record.targets)}, in {build.project}"
            )
            if step:
                events.note(f"`rebuild` repeats its last step ({step.title}); `exit` leaves")
        shell = os.environ.get("SHELL") or shutil.which("bash") or "sh"
        return process.attached(command or [shell], cwd=build.project, env=variables)


def save_patch(build: FailedBuild, path: Path) -> list[str]:
    """Return the names of the files in it."""
    if not (edits := build.edits()):
        raise InputError(
            "no-edits",
            f"no text file in {build.project} has changed since the build failed",
            hint=f"edit them there, or in `hipbuild shell {build.record.recipe}`",
        )
    content = b"".join(edits.values())
    if os.path.lexists(path) and not (path.is_file() and path.read_bytes() == content):
        raise InputError("name-clash", f"{path} is there already", hint="choose another name")
    files.write_atomically(path, content)
    return list(edits)
