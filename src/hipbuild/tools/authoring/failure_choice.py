"""Which failed build `hipbuild shell` is asked for."""

from pathlib import Path

from packaging.utils import canonicalize_name

from hipbuild.base import events
from hipbuild.base.errors import InputError
from hipbuild.base.paths import absolute
from hipbuild.base.settings.model import Settings
from hipbuild.base.wording import listed
from hipbuild.builder.steps.failed import FailedBuild, failed_builds
from hipbuild.gpu.targets.parse import parse_targets
from hipbuild.gpu.targets.target import names_of
from hipbuild.recipe.lookup import is_recipe_path, load_recipe


def find_failed_build(asked: str, settings: Settings) -> FailedBuild:
    """Return the tree named `asked`, or that recipe's latest failed build for the targets."""
    builds = failed_builds(settings.cache_dir, settings.build_trees)
    targets = parse_targets(settings.arch)
    fitting = [build for build in builds if build.workspace.name == asked] or [
        build
        for build in _of_recipe(asked, builds, settings)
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


def _of_recipe(asked: str, builds: list[FailedBuild], settings: Settings) -> list[FailedBuild]:
    # The records come first: a recipe that was given by its path cannot be found by its name.
    if is_recipe_path(asked):
        path = absolute(asked, Path.cwd())
        found = [build for build in builds if build.is_of(path)]
        if not found:
            load_recipe(asked, settings.recipe_dirs)  # A mistyped path is the likelier fault.
        return found
    if found := _named(asked, builds):
        return found
    return _named(load_recipe(asked, settings.recipe_dirs).recipe.name, builds)


def _named(name: str, builds: list[FailedBuild]) -> list[FailedBuild]:
    return [b for b in builds if canonicalize_name(b.record.recipe) == canonicalize_name(name)]


def _introduce(build: FailedBuild, namesakes: list[FailedBuild]) -> None:
    events.note(f"{build}, in {build.project}")
    if build.is_superseded:
        events.warn("a later build of this recipe has succeeded, so this tree may be obsolete")
    for other in namesakes:
        if other is not build and other.edits().patch:
            events.note(f"there are edits in {other}: hipbuild shell {other.workspace.name}")
