"""The stages of checks that need no GPU: reading, loading, and the recipe's own scripts."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TypeVar

import msgspec

from hipbuild.base import events
from hipbuild.base.errors import HipbuildError
from hipbuild.checks.artifact import Reading
from hipbuild.checks.loading.context import Loading, obstacle_to_running
from hipbuild.checks.result import Check
from hipbuild.checks.run import CheckRun
from hipbuild.checks.scripts import run_own_check
from hipbuild.checks.table import BUILT_IN_SUFFIX, BY_LOADING, BY_READING, CheckRow
from hipbuild.rocm.runtime.model import RuntimeEnvironment

Given = TypeVar("Given")


def check_by_reading(run: CheckRun) -> None:
    """Run the checks that only read the artifact, and add their results to `run`."""
    reading = Reading(run.artifact, run.options.runtime_paths, run.options.max_glibc)
    _run_rows(BY_READING, reading, run)


def check_by_loading(run: CheckRun, environment: RuntimeEnvironment) -> CheckRun:
    """Return a copy of `run` with the results of loading the artifact in `environment`."""
    run = replace(run, results=list(run.results), refusals=list(run.refusals))
    run.environment = environment
    with events.task("loading the artifact"), run.connect() as machine:
        loading = Loading(run.artifact, environment, machine, run.options, run.asked, run.results)
        _run_rows(BY_LOADING, loading, run)
    return run


def _run_rows(rows: Sequence[CheckRow[Given]], given: Given, run: CheckRun) -> None:
    for row in rows:
        check = _result_of(row, given) if row.applies(run.artifact) else None
        if not check:
            continue
        if row.on_failure == "warn":
            events.warn(f"{check.detail}; {row.cure}")
            continue
        if any(script.name == check.name for script in run.artifact.scripts):
            check = msgspec.structs.replace(check, name=check.name + BUILT_IN_SUFFIX)
        run.results.append(check)
        if check.status == "failed" and row.on_failure in ("refuse", "refuse any"):
            run.refusals.append(check)


def _result_of(row: CheckRow[Given], given: Given) -> Check | None:
    try:
        return row.run(given)
    except (HipbuildError, OSError):  # A full disk is no verdict on the artifact.
        raise
    except Exception as error:  # noqa: BLE001 (a check's own crash must not count as a pass)
        return Check(row.name, "failed", f"the check broke off: {type(error).__name__}: {error}")


def check_by_scripts(run: CheckRun) -> None:
    """Run those of the recipe's own checks that need no GPU, and add their results to `run`."""
    obstacle = obstacle_to_running(run.artifact, run.results)
    for script in run.artifact.scripts:
        if script.runs == "per-gpu":
            continue
        targets = [None] if script.runs == "once" else run.targets
        if obstacle or not targets:
            reason = obstacle or "name a target with --arch"
            run.results.append(Check(script.name, "not-run", reason))
            continue
        with events.task(f"checking {script.name}"), run.connect() as machine:
            loading = Loading(run.artifact, run.environment, machine, run.options)
            run.results += (run_own_check(loading, script, target, {}) for target in targets)
