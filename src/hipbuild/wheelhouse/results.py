"""Checks that ran after a file was published. Each run is a new record, so none needs a lock."""

from collections.abc import Iterable, Sequence
from typing import Literal

import msgspec

from hipbuild.base.records import digest_of
from hipbuild.checks.result import Check
from hipbuild.gpu.targets.compatibility import may_run
from hipbuild.gpu.targets.target import Target
from hipbuild.recipe.scripts import CheckScript
from hipbuild.wheelhouse.manifest import Manifest

_WORTH = {"not-run": 0, "failed": 1, "passed": 2}


class Verification(msgspec.Struct, frozen=True, kw_only=True):
    """The record of checks that ran after a file was published."""

    schema: Literal[1] = 1
    sha256: str
    checks: tuple[Check, ...]
    check_scripts: tuple[CheckScript, ...]
    checked_torch: str | None
    context: str | None
    """A hash of what a build's checks depended on. With the same, they need not run again."""
    created: str
    hipbuild: str
    copy_of: str | None = None
    """The ID of the run in another wheelhouse, if a push brought it here."""


Run = Manifest | Verification
"""The record of one run of a file's checks."""


def merged_results(runs: Sequence[Run], scripts: Sequence[CheckScript]) -> list[Check]:
    """Return one result for each check, from all `runs` and for the recipe's present `scripts`."""
    current = {script.name: script for script in scripts}

    def counted(run: Run) -> list[Check]:
        # A script that is gone counts for nothing. Of one that has changed, no pass counts.
        stale = {script.name for script in run.check_scripts if current.get(script.name) != script}
        return [
            check
            for check in run.checks
            if check.name not in stale or (check.name in current and check.status != "passed")
        ]

    return _merged(counted(runs[0]), (check for run in runs[1:] for check in counted(run)))


def _merged(first: Sequence[Check], later: Iterable[Check]) -> list[Check]:
    # A failure that is due to the user's environment, or to a faulty node, hides no pass.
    best = {(check.name, check.target, check.gpu): check for check in first}
    for check in later:
        if check.status == "failed" and not (check.target or check.decisive):
            continue
        key = check.name, check.target, check.gpu
        known = best.get(key)
        if (
            not known
            or check.decisive
            or (not known.decisive and _WORTH[check.status] >= max(1, _WORTH[known.status]))
        ):
            best[key] = check
    return list(best.values())


def for_target(checks: Sequence[Check], target: Target) -> list[Check]:
    """Return the results for `target`. Its own take the place of general ones of the same name."""

    def is_own(tried: Target) -> bool:
        return tried.processor == target.processor and may_run(target, tried)

    own = [check for check in checks if check.target and is_own(Target.from_id(check.target))]
    names = {check.name for check in own}
    return [check for check in checks if not check.target and check.name not in names] + own


def filled_in(
    checks: Sequence[Check], known: Sequence[Check], targets: Sequence[Target]
) -> list[Check]:
    """Return `checks`, with what did not run for `targets` taken from the `known` results."""
    ran = {(check.name, check.target) for check in checks if check.status != "not-run"}
    ids = set(map(str, targets))
    telling = (check for check in known if check.decisive or check.status == "passed")
    lacking = (c for c in telling if c.target in ids and (c.name, c.target) not in ran)
    filled = _merged(checks, lacking)
    covered = {(check.name, check.target) for check in filled}
    return [c for c in filled if c.target or not all((c.name, each) in covered for each in ids)]


def withdrawal(checks: Sequence[Check], target: Target) -> Check | None:
    """Return the failure for which the artifact is not offered for `target`, if there is one."""
    evidence = for_target([check for check in checks if check.decisive], target)
    return next((check for check in evidence if check.withdraws), None)


def runs_to_push(
    source: Sequence[Run], destination: Sequence[Run], *, is_withdrawn: bool
) -> list[Verification]:
    """Return the runs of one file's checks that a push appends to those in the destination.

    A pushed pass may clear only a failure that a push brought, and that the source has seen and
    cleared. For any other failure, the passes of that check are left out.
    """
    in_source, in_destination = set(map(_id_of, source)), set(map(_id_of, destination))
    own_runs = (run for run in destination if getattr(run, "copy_of", None) not in in_source)
    own = (check for run in own_runs for check in run.checks)
    protected = {check.name for check in (*own, *results_of(source)) if check.withdraws}
    protected &= {c.name for c in results_of(destination) if c.withdraws and is_withdrawn}
    scripts = [script for script in destination[-1].check_scripts if script.name in protected]
    return [
        Verification(
            sha256=run.sha256,
            checks=tuple(c for c in run.checks if c.withdraws or c.name not in protected),
            check_scripts=(*(s for s in run.check_scripts if s.name not in protected), *scripts),
            checked_torch=run.checked_torch,
            context=None if protected else run.context,
            created=run.created,
            hipbuild=run.hipbuild,
            copy_of=_id_of(run),
        )
        for run in source
        if _id_of(run) not in in_destination
    ]


def results_of(runs: Sequence[Run]) -> list[Check]:
    """Return one result for each check, from all the runs of one file's checks."""
    return merged_results(runs, runs[-1].check_scripts)


def _id_of(run: Run) -> str:
    return getattr(run, "copy_of", None) or digest_of([run.created, run.checks])[:16]
