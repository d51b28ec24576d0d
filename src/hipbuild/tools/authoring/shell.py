"""`hipbuild shell`: a failed build's tree and environment, and the edits made there."""

import json
import os
import shlex
import shutil
import sys
from collections.abc import Sequence
from pathlib import Path

from packaging.utils import canonicalize_name

from hipbuild.base import events, files, process
from hipbuild.base.errors import InputError
from hipbuild.base.paths import absolute
from hipbuild.base.settings.model import Settings
from hipbuild.base.wording import listed
from hipbuild.builder.steps.failed import FailedBuild, failed_builds
from hipbuild.builder.steps.isolation import isolating
from hipbuild.gpu.targets.parse import parse_targets
from hipbuild.gpu.targets.target import names_of
from hipbuild.recipe.lookup import built_in_dir, is_recipe_path, load_recipe, split_version

# For the person, and not for the build.
_TERMINAL_VARIABLES = ("COLORTERM", "DISPLAY", "EDITOR", "PAGER", "TERM", "TERMINFO", "VISUAL")
_REBUILD = """\
import pathlib, sys
from hipbuild.builder.steps.failed import FailedBuild
from hipbuild.builder.steps.workspace import Workspace
cache, tree = map(pathlib.Path, sys.argv[1:3])
sys.exit(FailedBuild.open(Workspace(cache, tree.name, tree.parent)).repeat_last_step())
"""


def find_failed_build(asked: str, settings: Settings) -> FailedBuild:
    """Return the tree named `asked`, or that recipe's latest failed build for the targets."""
    builds = failed_builds(settings.cache_dir, settings.build_trees)
    targets = parse_targets(settings.arch)
    fitting = [build for build in builds if build.workspace.name == asked] or [
        build
        for build in _of_recipe(asked, builds, settings.recipe_dirs)
        if not targets or set(map(str, targets)) & set(build.record.targets)
    ]
    if not fitting:
        for_targets = f" for {names_of(targets)}" if targets else ""
        hint = "a tree is kept only when a patch, a step or a check fails; build it first"
        if builds:
            hint += f", or name one of {listed(build.workspace.name for build in builds)}"
        message = f"the cache has no failed build of {asked}{for_targets}"
        raise InputError("no-failed-build", message, hint=hint)
    _introduce(fitting[0], _named(fitting[0].record.recipe, builds))
    return fitting[0]


def _of_recipe(
    asked: str, builds: list[FailedBuild], recipe_dirs: Sequence[Path]
) -> list[FailedBuild]:
    # The records come first: a recipe that was given by its path cannot be found by its name.
    if is_recipe_path(asked):
        path = absolute(asked, Path.cwd())
        found = [build for build in builds if build.is_of(path)]
        if not found:
            load_recipe(asked, recipe_dirs)  # A mistyped path is the likelier fault.
        return found
    if found := _named(split_version(asked)[0], builds):
        return found
    return _named(load_recipe(asked, recipe_dirs).recipe.name, builds)


def _named(name: str, builds: list[FailedBuild]) -> list[FailedBuild]:
    return [b for b in builds if canonicalize_name(b.record.recipe) == canonicalize_name(name)]


def _introduce(build: FailedBuild, namesakes: list[FailedBuild]) -> None:
    events.note(f"{build}, in {build.project}")
    if build.is_superseded:
        events.warn("a later build of this recipe has succeeded, so this tree may be obsolete")
    for other in namesakes:
        if other is not build and other.edits().patch:
            events.note(f"there are edits in {other}: hipbuild shell {other.workspace.name}")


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
