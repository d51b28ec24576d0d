"""Determine the GPUs that a project is for."""

from collections.abc import Iterable, Mapping, Sequence

from hipbuild.base import events
from hipbuild.base.errors import InputError
from hipbuild.gpu.targets.detection.choice import detect_targets
from hipbuild.gpu.targets.target import Target, names_of
from hipbuild.tools.use.choice.wheels import runs_on
from hipbuild.wheelhouse.status import StoredBuild, target_of

Builds = Sequence[StoredBuild]


def likely_targets(pinned: Builds, wanted: Sequence[Builds], *, is_required: bool) -> list[Target]:
    """Return the targets of the pinned wheels, else this machine's, else the only ones available.

    `wanted` has the builds of each requested package.
    """
    if in_use := _shared_by([build] for build in pinned if build.variant.targets):
        return in_use
    if here := [gpu for gpu in detect_targets() if not pinned or gpu in _shared_by([pinned])]:
        return here
    if not is_required:
        return []
    every = [build for builds in wanted for build in builds]
    shared = _shared_by([*wanted, *([build] for build in pinned)])
    if pinned and shared and not any(build.variant.targets for build in every):
        # Such a wheel is the same for every target, so the newest decides among the project's.
        newest = ([max(builds, key=lambda build: build.created)] for builds in wanted)
        return [target for target in _shared_by(newest) if target in shared] or shared
    # Several targets are not ambiguous if every wheel is for all of them.
    if len(shared) == 1 or (shared and shared == _shared_by([build] for build in every)):
        events.note(f"no --arch; the wheelhouse has this for {names_of(shared)}")
        return shared
    available = f"; the wheelhouse has this for {names_of(_shared_by([every]))}" if every else ""
    raise InputError(
        "no-target",
        "no target was given, and no AMD GPU was found on this machine",
        hint=f"specify the project's GPUs with --arch{available}",
    )


def warn_of_missing_code(pinned: Mapping[str, Builds], gpus: Sequence[Target]) -> None:
    """Warn of each pinned package that has no code for one of `gpus`."""
    for name, builds in pinned.items():
        targets = {Target.from_id(target) for build in builds for target in build.variant.targets}
        missing = [gpu for gpu in gpus if not any(runs_on(code, gpu) for code in targets)]
        if targets and missing:
            events.warn(
                f"the project's {name} has no code for {names_of(missing)}; move it too: "
                f"hipbuild use {name} --arch {','.join(map(str, gpus))}"
            )


def _shared_by(groups: Iterable[Builds]) -> list[Target]:
    """Return the targets for which every group has a build."""
    each = [{target_of(i) for build in group for i in build.listing.indexes} for group in groups]
    return sorted(set.intersection(*each)) if each else []
