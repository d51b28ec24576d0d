"""Record and merge the results of checks that ran after an artifact was published.

Each run of the checks is stored in a new file, so no lock is needed.
"""

from collections.abc import Iterable, Sequence
from typing import Literal

import msgspec

from hipbuild.base.records import digest_of
from hipbuild.checks.result import Check
from hipbuild.gpu.targets.compatibility import may_run
from hipbuild.gpu.targets.target import Target
from hipbuild.recipe.scripts import CheckScript
from hipbuild.wheelhouse.manifest import Manifest

_STATUS_RANK = {"not-run": 0, "failed": 1, "passed": 2}


class Verification(msgspec.Struct, frozen=True, kw_only=True):
    """The record of checks that ran after a file was published."""

    schema: Literal[1] = 1
    sha256: str
    checks: tuple[Check, ...]
    check_scripts: tuple[CheckScript, ...]
    checked_torch: str | None
    context: str | None
    """A hash of everything the checks depended on. If it is unchanged, they need not run again."""
    created: str
    hipbuild: str
    copy_of: str | None = None
    """The ID of the original run, if this record was pushed from another wheelhouse."""


Run = Manifest | Verification
"""The record of one run of a file's checks."""


def merged_results(runs: Sequence[Run], scripts: Sequence[CheckScript]) -> list[Check]:
    """Merge several runs of a file's checks, oldest first, into one result per check and GPU.

    `scripts` are the recipe's present check scripts. Results of a removed script are dropped, and
    so are passes of a script that has changed.
    """
    current = {script.name: script for script in scripts}

    def valid_checks(run: Run) -> list[Check]:
        # Ignore all results of a removed script, and the passes of a modified script.
        stale = {script.name for script in run.check_scripts if current.get(script.name) != script}
        return [
            check
            for check in run.checks
            if check.name not in stale or (check.name in current and check.status != "passed")
        ]

    return _merge(valid_checks(runs[0]), (check for run in runs[1:] for check in valid_checks(run)))


def _merge(first: Sequence[Check], later: Iterable[Check]) -> list[Check]:
    # A failure caused by the user's environment or by a broken node must not replace a pass.
    best = {(check.name, check.target, check.gpu): check for check in first}
    for check in later:
        if check.status == "failed" and not (check.target or check.decisive):
            continue
        key = check.name, check.target, check.gpu
        if key not in best or _supersedes(check, best[key]):
            best[key] = check
    return list(best.values())


def _supersedes(check: Check, earlier: Check) -> bool:
    if check.decisive:
        return True
    if earlier.decisive or check.status == "not-run":
        return False
    return _STATUS_RANK[check.status] >= _STATUS_RANK[earlier.status]


def for_target(checks: Sequence[Check], target: Target) -> list[Check]:
    """Return the check results that apply to a GPU target.

    A result for that target replaces a target-independent result of the same check.
    """

    def matches(tested: Target) -> bool:
        return tested.processor == target.processor and may_run(target, tested)

    specific = [check for check in checks if check.target and matches(Target.from_id(check.target))]
    names = {check.name for check in specific}
    return [check for check in checks if not check.target and check.name not in names] + specific


def filled_in(
    checks: Sequence[Check], known: Sequence[Check], targets: Sequence[Target]
) -> list[Check]:
    """Return `checks`, plus earlier results from `known` for checks not run on these `targets`."""
    ran = {(check.name, check.target) for check in checks if check.status != "not-run"}
    ids = set(map(str, targets))
    conclusive = (check for check in known if check.decisive or check.status == "passed")
    missing = (c for c in conclusive if c.target in ids and (c.name, c.target) not in ran)
    filled = _merge(checks, missing)
    covered = {(check.name, check.target) for check in filled}
    return [c for c in filled if c.target or not all((c.name, id_) in covered for id_ in ids)]


def withdrawal(checks: Sequence[Check], target: Target) -> Check | None:
    """Return a failed check that requires removing the artifact from `target`'s index, or None."""
    evidence = for_target([check for check in checks if check.decisive], target)
    return next((check for check in evidence if check.withdraws), None)


def runs_to_push(
    source: Sequence[Run], destination: Sequence[Run], *, is_withdrawn: bool
) -> list[Verification]:
    """Return the records of one file's check runs that a push must add to the destination.

    `is_withdrawn` says whether a failed check has withdrawn the file in the destination. A pushed
    pass may only clear a failure that was itself pushed, and that the source has since cleared. For
    any other failure, passes of that check are dropped from the records, so the file stays
    withdrawn.
    """
    in_source = set(map(_id_of, source))
    in_destination = set(map(_id_of, destination))
    local_runs = (run for run in destination if getattr(run, "copy_of", None) not in in_source)
    local_checks = (check for run in local_runs for check in run.checks)
    protected = {check.name for check in (*local_checks, *results_of(source)) if check.withdraws}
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
    """Merge all runs of one file's checks into one result per check."""
    return merged_results(runs, runs[-1].check_scripts)


def _id_of(run: Run) -> str:
    return getattr(run, "copy_of", None) or digest_of([run.created, run.checks])[:16]
