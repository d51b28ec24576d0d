"""The GPUs that a project is for."""

from collections.abc import Iterable, Sequence

from hipbuild.base import events
from hipbuild.base.errors import InputError
from hipbuild.gfx.detection.choice import detect_targets
from hipbuild.gfx.parse import parse_targets
from hipbuild.gfx.target import Target, names_of
from hipbuild.projects.pyproject import Pyproject
from hipbuild.settings.model import Settings
from hipbuild.wheelhouse.reader import Reader
from hipbuild.wheelhouse.status import StoredBuild, target_of


def names_in_use(project: Pyproject, reader: Reader) -> list[str]:
    """The project's dependencies that are builds of the wheelhouse."""
    pinned = (name for name in reader.projects() if project.sources(name))
    return [name for name in pinned if pinned_builds(project, reader, name)]


def targets_for(
    project: Pyproject, reader: Reader, names: Sequence[str], settings: Settings
) -> list[Target]:
    """What the project has comes before this machine, so that another machine changes nothing."""
    if stated := parse_targets(settings.arch) or project.target_groups:
        return list(stated)
    pinned = [b for n in names_in_use(project, reader) for b in pinned_builds(project, reader, n)]
    if in_use := _shared_by([build] for build in pinned if build.variant.targets):
        return in_use
    if here := [gpu for gpu in detect_targets() if not pinned or gpu in _shared_by([pinned])]:
        return here
    builds = [reader.builds(name) for name in names]
    held = _shared_by([*builds, *([build] for build in pinned)])
    if pinned and held and not any(build.variant.targets for each in builds for build in each):
        # Such a wheel is the same for every target, so the newest decides among the project's.
        newest = ([max(each, key=lambda build: build.created)] for each in builds)
        return [target for target in _shared_by(newest) if target in held] or held
    # Several are no choice to be made if each wheel is for all of them.
    if len(held) == 1 or (held and held == _shared_by([b] for each in builds for b in each)):
        events.note(f"no --arch; the wheelhouse has this for {names_of(held)}")
        return held
    raise InputError(
        "no-target",
        "no target was given, and this machine shows no AMD GPU",
        hint="name the project's GPUs with --arch; the wheelhouse has this for "
        + names_of(_shared_by([[build for each in builds for build in each]])),
    )


def pinned_builds(project: Pyproject, reader: Reader, name: str) -> list[StoredBuild]:
    pins = project.pins(name)
    return [build for build in reader.builds(name) if build.version in pins]


def _shared_by(groups: Iterable[Sequence[StoredBuild]]) -> list[Target]:
    """The targets for which each group has a build."""
    held = [{target_of(i) for build in group for i in build.listing.indexes} for group in groups]
    return sorted(set.intersection(*held)) if held else []
