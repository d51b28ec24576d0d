"""The GPUs that a project is for."""

from collections.abc import Iterable, Sequence

from hipbuild.base import events
from hipbuild.base.errors import InputError
from hipbuild.gfx.detection.choice import detect_targets
from hipbuild.gfx.parse import parse_targets
from hipbuild.gfx.target import Target, names_of
from hipbuild.projects.uv.pyproject import Pyproject
from hipbuild.settings.model import Settings
from hipbuild.wheelhouse.reader import Reader
from hipbuild.wheelhouse.status import StoredBuild, target_of


def builds_in_use(project: Pyproject, reader: Reader) -> dict[str, list[StoredBuild]]:
    """Return the wheelhouse's builds that the project pins and has a source for, by name."""
    in_use = {}
    for name in filter(project.sources, reader.projects()):
        pins = project.pins(name)
        if builds := [build for build in reader.builds(name) if build.version in pins]:
            in_use[name] = builds
    return in_use


def targets_without_project(
    reader: Reader, names: Sequence[str], settings: Settings, *, is_needed: bool
) -> list[Target]:
    """Return the GPUs to choose for, where the project's file does not tell them."""
    stated = parse_targets(settings.arch)
    return list(stated) or _likely_targets(reader, names, [], is_needed=is_needed)


def targets_for(
    project: Pyproject, reader: Reader, names: Sequence[str], settings: Settings, *, is_needed: bool
) -> list[Target]:
    """Return the GPUs to choose for. The project's own come before this machine's."""
    if stated := parse_targets(settings.arch) or project.target_groups:
        return list(stated)
    pinned = [build for each in builds_in_use(project, reader).values() for build in each]
    return _likely_targets(reader, names, pinned, is_needed=is_needed)


def _likely_targets(
    reader: Reader, names: Sequence[str], pinned: Sequence[StoredBuild], *, is_needed: bool
) -> list[Target]:
    if in_use := _shared_by([build] for build in pinned if build.variant.targets):
        return in_use
    if here := [gpu for gpu in detect_targets() if not pinned or gpu in _shared_by([pinned])]:
        return here
    if not is_needed:
        return []
    builds = [reader.builds(name) for name in names]
    every = [build for each in builds for build in each]
    held = _shared_by([*builds, *([build] for build in pinned)])
    if pinned and held and not any(build.variant.targets for build in every):
        # Such a wheel is the same for every target, so the newest decides among the project's.
        newest = ([max(each, key=lambda build: build.created)] for each in builds)
        return [target for target in _shared_by(newest) if target in held] or held
    # Several are no choice to be made if each wheel is for all of them.
    if len(held) == 1 or (held and held == _shared_by([build] for build in every)):
        events.note(f"no --arch; the wheelhouse has this for {names_of(held)}")
        return held
    there = f"; the wheelhouse has this for {names_of(_shared_by([every]))}" if every else ""
    raise InputError(
        "no-target",
        "no target was given, and this machine shows no AMD GPU",
        hint=f"name the project's GPUs with --arch{there}",
    )


def _shared_by(groups: Iterable[Sequence[StoredBuild]]) -> list[Target]:
    """Return the targets for which each group has a build."""
    held = [{target_of(i) for build in group for i in build.listing.indexes} for group in groups]
    return sorted(set.intersection(*held)) if held else []
