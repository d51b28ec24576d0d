"""Run the checks. A build, `verify` and `index add` differ only in what they pass."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TypeVar

import msgspec

from hipbuild.base import events
from hipbuild.base.errors import HipbuildError
from hipbuild.checks.artifact import Reading
from hipbuild.checks.gpu_run import GpuRun
from hipbuild.checks.loading import UNFIT_FOR_TORCH, Loading, obstacle_to_running
from hipbuild.checks.own import run_own_check
from hipbuild.checks.result import Check, failures, has_failed
from hipbuild.checks.run import ALL_STAGES, CheckRun, Stage
from hipbuild.checks.table import BUILT_IN_SUFFIX, BY_LOADING, BY_READING, CheckRow
from hipbuild.runtime.left_out import completed, with_stand_ins
from hipbuild.runtime.model import RuntimeEnvironment

Given = TypeVar("Given")

# These run none of the artifact's code.
_WITHOUT_CALLS = ("runs-on", "torch", "libraries", "virtual-gpu")


def run_checks(run: CheckRun, stages: Sequence[Stage] = ALL_STAGES) -> None:
    """Run these stages in turn, and add their results to `run`."""
    for stage in stages:
        if run.stops_at_refusal and run.refusals:
            return
        _STAGES[stage](run)
        run.finished.append(stage)


def _by_reading(run: CheckRun) -> None:
    reading = Reading(run.artifact, run.options.runtime_paths, run.options.max_glibc)
    _run_rows(BY_READING, reading, run)


def _by_loading(run: CheckRun) -> None:
    results, refusals = run.results, run.refusals

    def load_in(environment: RuntimeEnvironment) -> list[Check]:
        """Run the checks afresh, and return their refusals."""
        run.environment, run.results, run.refusals = environment, list(results), list(refusals)
        with events.task("loading the artifact"), run.connect() as machine:
            loading = Loading(
                run.artifact, environment, machine, run.options, run.asked, run.results
            )
            _run_rows(BY_LOADING, loading, run)
        return run.refusals[len(refusals) :]

    for environment in run.environments:
        refused = load_in(with_stand_ins(environment, run.artifact.needs, run.scratch))
        if _complete_for(refused, run):
            refused = load_in(run.environment)
        if not refused:
            return


def _complete_for(checks: Sequence[Check], run: CheckRun) -> bool:
    """Get the libraries that were left out, if a failure may be for lack of them. Say if so."""
    runtime = run.environment.loads_under
    left_out = runtime.left_out if runtime else ()

    def may_have_wanted_them(check: Check) -> bool:
        if check.name in _WITHOUT_CALLS:
            return any(f"symbol {stem}" in check.detail for stem in left_out)
        return bool(left_out)

    if not any(map(may_have_wanted_them, failures(checks))):
        return False
    before, run.environment = run.environment, completed(run.environment, run.artifact.needs)
    return run.environment != before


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


def _by_scripts(run: CheckRun) -> None:
    """Run those of the recipe's own checks that need no GPU."""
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
            for target in targets:
                loading = Loading(run.artifact, run.environment, machine, run.options)
                check = run_own_check(loading, script, target, {})
                if _complete_for([check], run):
                    loading = replace(loading, environment=run.environment)
                    check = run_own_check(loading, script, target, {})
                run.results.append(check)


def _on_gpus(run: CheckRun) -> None:
    if not run.provide_probe:
        return
    artifact, gpus = run.artifact, GpuRun(run, run.provide_probe)
    if not (artifact.targets or artifact.is_compiled_when_run):
        run.results += gpus.not_run("there is no device code to run")
    elif artifact.targets and not run.targets:
        run.results += gpus.not_run("there is no code for the GPUs that were asked for")
    elif has_failed("torch", run.results):
        run.results += gpus.not_run(UNFIT_FOR_TORCH)
    else:
        run.results += gpus.run_checks()


_STAGES = {"reading": _by_reading, "loading": _by_loading, "scripts": _by_scripts, "gpu": _on_gpus}
