"""Checks that ran after a file was published. Each run is a new record, so none needs a lock."""

from collections.abc import Iterable, Sequence
from typing import Literal, Protocol

import msgspec

from hipbuild.checks.result import Check
from hipbuild.gfx.compatibility import may_run
from hipbuild.gfx.target import Target
from hipbuild.recipe.scripts import CheckScript

_WORTH = {"not-run": 0, "failed": 1, "passed": 2}


class Run(Protocol):
    """A manifest, or a later verification."""

    @property
    def checks(self) -> tuple[Check, ...]: ...

    @property
    def check_scripts(self) -> tuple[CheckScript, ...]: ...

    @property
    def checked_torch(self) -> str | None: ...

    @property
    def context(self) -> str | None: ...


class Verification(msgspec.Struct, frozen=True, kw_only=True):
    schema: Literal[1] = 1
    sha256: str
    checks: tuple[Check, ...]
    check_scripts: tuple[CheckScript, ...]
    checked_torch: str | None
    context: str | None
    """A hash of what a build's checks depended on. With the same, they need not run again."""
    created: str
    hipbuild: str


def merged_results(runs: Sequence[Run], scripts: Sequence[CheckScript]) -> list[Check]:
    """A script that is gone counts for nothing. Of one that has changed, only a failure counts."""
    current = {script.name: script for script in scripts}

    def counted(run: Run) -> list[Check]:
        stale = {script.name for script in run.check_scripts if current.get(script.name) != script}
        return [
            check
            for check in run.checks
            if check.name not in stale or (check.name in current and check.status != "passed")
        ]

    return _merged(counted(runs[0]), (check for run in runs[1:] for check in counted(run)))


def _merged(first: Sequence[Check], later: Iterable[Check]) -> list[Check]:
    """What is known of the artifact itself. A consumer's misfit or a faulty node hides nothing."""
    best = {(check.name, check.target, check.gpu): check for check in first}
    for check in later:
        if check.status == "failed" and not (check.target or check.decisive):
            continue
        known = best.get(key := (check.name, check.target, check.gpu))
        if (
            not known
            or check.decisive
            or (not known.decisive and _WORTH[check.status] >= max(1, _WORTH[known.status]))
        ):
            best[key] = check
    return list(best.values())


def for_target(checks: Sequence[Check], target: Target) -> list[Check]:
    """A result for the target takes the place of a general one of the same name."""

    def is_own(tried: Target) -> bool:
        return tried.processor == target.processor and may_run(target, tried)

    own = [check for check in checks if check.target and is_own(Target.from_id(check.target))]
    names = {check.name for check in own}
    return [check for check in checks if not check.target and check.name not in names] + own


def filled_in(
    checks: Sequence[Check], known: Sequence[Check], targets: Sequence[Target]
) -> list[Check]:
    """`checks`, with what did not run for `targets` taken from a run elsewhere that is telling."""
    ran = {(check.name, check.target) for check in checks if check.status != "not-run"}
    ids = set(map(str, targets))
    telling = (check for check in known if check.decisive or check.status == "passed")
    filled = _merged(
        checks, (c for c in telling if c.target in ids and (c.name, c.target) not in ran)
    )
    covered = {(check.name, check.target) for check in filled}
    return [c for c in filled if c.target or not all((c.name, each) in covered for each in ids)]


def withdrawal(checks: Sequence[Check], target: Target) -> Check | None:
    """The failure for which the artifact is not offered for `target`."""
    own = for_target(checks, target)
    return next((check for check in own if check.decisive and check.status == "failed"), None)
