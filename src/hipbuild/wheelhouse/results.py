"""Checks that ran after a file was published. Each run is a new record, so none needs a lock."""

from collections.abc import Iterable, Sequence
from typing import Literal

import msgspec

from hipbuild.checks.result import Check
from hipbuild.gfx.compatibility import may_run
from hipbuild.gfx.target import Target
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
    own = for_target(checks, target)
    return next((check for check in own if check.decisive and check.status == "failed"), None)
