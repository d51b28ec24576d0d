"""Determine which GPU architectures a project targets."""

from collections.abc import Iterable, Mapping, Sequence

from hipbuild.base import events
from hipbuild.base.errors import InputError
from hipbuild.gpu.targets.detection.choice import detect_targets
from hipbuild.gpu.targets.target import Target, format_targets
from hipbuild.tools.use.choice.compatibility import runs_on
from hipbuild.wheelhouse.status import StoredBuild, target_of

Builds = Sequence[StoredBuild]


def likely_targets(
    pinned: Builds, requested: Sequence[Builds], *, is_required: bool
) -> list[Target]:
    """Infer the project's targets when --arch is not given.

    In order of preference, use the targets of the pinned wheels, this machine's GPUs, or the
    targets that the wheelhouse has, if they are unambiguous. `requested` contains the builds of
    each requested package. If nothing can be inferred, raise an error if `is_required`.
    """
    if in_use := _common_targets([build] for build in pinned if build.variant.targets):
        return in_use
    if detected := [
        gpu for gpu in detect_targets() if not pinned or gpu in _common_targets([pinned])
    ]:
        return detected
    if not is_required:
        return []
    all_builds = [build for builds in requested for build in builds]
    common = _common_targets([*requested, *([build] for build in pinned)])
    if pinned and common and not any(build.variant.targets for build in all_builds):
        # A wheel without device code works for any target, so prefer the newest build's targets.
        newest = ([max(builds, key=lambda build: build.created)] for builds in requested)
        return [target for target in _common_targets(newest) if target in common] or common
    # Several targets are not ambiguous if every wheel supports all of them.
    if len(common) == 1 or (common and common == _common_targets([build] for build in all_builds)):
        events.note(
            f"--arch was not specified; using the wheelhouse's wheels for {format_targets(common)}"
        )
        return common
    if not all_builds:
        raise InputError(
            "no-target",
            "the wheelhouse has no such wheel, and no target was specified to build one for",
            hint="build it first with `hipbuild wheel RECIPE --arch GPU`, "
            "or specify another --wheelhouse",
        )
    available = format_targets(_common_targets([all_builds]))
    raise InputError(
        "no-target",
        "no target was specified, and no AMD GPU was found on this machine",
        hint=f"specify the project's GPUs with --arch; the wheelhouse has wheels for {available}",
    )


def warn_of_missing_code(pinned: Mapping[str, Builds], gpus: Sequence[Target]) -> None:
    """Warn about each pinned package that has no device code for one of `gpus`."""
    for name, builds in pinned.items():
        targets = {Target.from_id(target) for build in builds for target in build.variant.targets}
        missing = [gpu for gpu in gpus if not any(runs_on(code, gpu) for code in targets)]
        if targets and missing:
            events.warn(
                f"the project's {name} has no code for {format_targets(missing)}; "
                f"to update it, run: hipbuild use {name} --arch {','.join(map(str, gpus))}"
            )


def _common_targets(groups: Iterable[Builds]) -> list[Target]:
    """Return the GPU targets that have at least one build in each of the lists in `groups`."""
    per_group = [
        {target_of(index) for build in group for index in build.listing.indexes} for group in groups
    ]
    return sorted(set.intersection(*per_group)) if per_group else []
