"""`hipbuild shell`: open a shell in a failed build, and save the edits made there as a patch."""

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
from hipbuild.base.wording import format_list
from hipbuild.builder.steps.failed import FailedBuild, failed_builds
from hipbuild.builder.steps.isolation import isolating
from hipbuild.gpu.targets.parse import parse_targets
from hipbuild.gpu.targets.target import format_targets
from hipbuild.recipe.lookup import built_in_dir, is_recipe_path, load_recipe, split_version

# The interactive shell needs these, although the build did not have them.
_TERMINAL_VARIABLES = ("COLORTERM", "DISPLAY", "EDITOR", "PAGER", "TERM", "TERMINFO", "VISUAL")
_REBUILD = """\
import pathlib, sys
from hipbuild.builder.steps.failed import FailedBuild
from hipbuild.builder.steps.workspace import Workspace
cache, tree = map(pathlib.Path, sys.argv[1:3])
sys.exit(FailedBuild.open(Workspace(cache, tree.name, tree.parent)).repeat_last_step())
"""


def find_failed_build(requested: str, settings: Settings) -> FailedBuild:
    """Find a failed build in the cache, by the name of its build directory or by its recipe.

    For a recipe, return its latest failed build for the configured targets.
    """
    builds = failed_builds(settings.cache_dir, settings.build_trees)
    targets = parse_targets(settings.arch)
    matching = [build for build in builds if build.workspace.name == requested] or [
        build
        for build in _builds_of_recipe(requested, builds, settings.recipe_dirs)
        if not targets or set(map(str, targets)) & set(build.record.targets)
    ]
    if not matching:
        for_targets = f" for {format_targets(targets)}" if targets else ""
        hint = "run the build first; its directory is kept only if a patch, a step or a check fails"
        if builds:
            hint += f"; or specify one of {format_list(build.workspace.name for build in builds)}"
        message = f"the cache has no failed build of {requested}{for_targets}"
        raise InputError("no-failed-build", message, hint=hint)
    _announce(matching[0], _builds_named(matching[0].record.recipe, builds))
    return matching[0]


def _builds_of_recipe(
    requested: str, builds: list[FailedBuild], recipe_dirs: Sequence[Path]
) -> list[FailedBuild]:
    # Search the build records first, since a recipe that was given as a path is not found by name.
    if is_recipe_path(requested):
        path = absolute(requested, Path.cwd())
        found = [build for build in builds if build.is_of(path)]
        if not found:
            load_recipe(requested, recipe_dirs)  # Raises if the path is mistyped.
        return found
    if found := _builds_named(split_version(requested)[0], builds):
        return found
    return _builds_named(load_recipe(requested, recipe_dirs).recipe.name, builds)


def _builds_named(name: str, builds: list[FailedBuild]) -> list[FailedBuild]:
    return [b for b in builds if canonicalize_name(b.record.recipe) == canonicalize_name(name)]


def _announce(build: FailedBuild, same_recipe: list[FailedBuild]) -> None:
    events.note(f"{build}, in {build.project}")
    if build.is_superseded:
        events.warn("a later build of this recipe has succeeded, so this build may be outdated")
    for other in same_recipe:
        if other is not build and other.edits().patch:
            events.note(f"there are edits in {other}: hipbuild shell {other.workspace.name}")


def open_shell(build: FailedBuild, command: Sequence[str], *, to_stderr: bool) -> int:
    """Run a shell, or `command`, in a failed build's directory, and return its exit status."""
    workspace, step = build.workspace, build.record.step
    with files.locked(workspace.lock_file, f"the build {workspace.name}"):
        variables = dict(step.variables if step else os.environ)
        variables |= {name: os.environ[name] for name in _TERMINAL_VARIABLES if name in os.environ}
        if step:
            directories = map(str, (workspace.cache_dir, workspace.root))
            rebuild = shlex.join([sys.executable, "-E", "-c", _REBUILD, *directories])
            files.write_script(workspace / "tools/rebuild", f"#!/bin/sh\ncd / && exec {rebuild}\n")
            if not command:
                events.note(
                    f"run `rebuild` to repeat the last step ({step.title}), or `exit` to quit"
                )
        shell = os.environ.get("SHELL") or shutil.which("bash") or "sh"
        arguments = command or [shell]
        program = shutil.which(arguments[0], path=variables.get("PATH"))
        if program and workspace.mounts_file.exists():
            arguments = [*isolating(workspace.mounts_file, cut_network=False), *arguments]
        return process.attached(arguments, cwd=build.project, env=variables, to_stderr=to_stderr)


def save_patch(build: FailedBuild, path: Path) -> list[str]:
    """Save the user's edits to a failed build's source as a patch file at `path`.

    Return the names of the changed files, relative to the source's project directory.
    """

    def from_project(names: list[str]) -> list[str]:
        return [os.path.relpath(name, build.record.project) for name in names]

    edits = build.edits()
    if edits.git_error:
        raise edits.git_error
    if edits.not_in_patch:
        names = format_list(from_project(edits.not_in_patch))
        events.warn(f"skipped files that are generated or not part of the source: {names}")
    if not edits.patch:
        raise InputError(
            "no-edits",
            f"no source file in {build.project} has changed since the build failed",
            hint="edit the files there first; the same command without --save-patch opens a shell",
        )
    if os.path.lexists(path) and not (path.is_file() and path.read_bytes() == edits.patch):
        raise InputError("name-clash", f"{path} already exists", hint="choose another name")
    files.write_atomically(path, edits.patch)
    return from_project(edits.in_patch)


def lines_for_recipe(build: FailedBuild, patch: Path) -> list[str]:
    """Return the lines of TOML that add a saved patch file to the failed build's recipe."""
    patch = patch.parent.resolve() / patch.name
    recipe, lines = build.recipe_path, []
    directory = Path(build.record.recipe_folder or recipe.parent)
    if directory == built_in_dir().resolve():
        directory = patch.parent
        lines = [
            f"# {recipe.stem} is built in. Put these lines in a new recipe beside the patch.",
            "schema = 1",
            f'extends = "{recipe.stem}"',
        ]
    relative = os.path.relpath(patch, directory)
    return [*lines, "[[patch]]", f"file = {json.dumps(relative, ensure_ascii=False)}"]
