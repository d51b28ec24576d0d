"""Run the checks that need no GPU on one artifact, and collect their results."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TypeVar

import msgspec

from hipbuild.base import events
from hipbuild.base.errors import HipbuildError
from hipbuild.checks.artifact import OpenArtifact, Reading
from hipbuild.checks.loading.context import Loading, obstacle_to_running
from hipbuild.checks.machine import Machine, connect
from hipbuild.checks.options import CheckOptions
from hipbuild.checks.result import Check
from hipbuild.checks.scripts import run_own_check
from hipbuild.checks.table import BUILT_IN_SUFFIX, BY_LOADING, BY_READING, CheckRow
from hipbuild.gpu.targets.target import Target
from hipbuild.rocm.runtime.model import RuntimeEnvironment

Input = TypeVar("Input")


@dataclass(kw_only=True)
class CheckRun:
    """An artifact that is being verified, and its results so far."""

    artifact: OpenArtifact
    options: CheckOptions
    temp_dir: Path
    requested_gpus: Sequence[Target] = ()
    """The GPUs to check for. If empty, all of the artifact's targets are checked."""

    environment: RuntimeEnvironment = field(init=False)
    """The environment that the artifact was loaded in. Set by `check_by_loading`."""
    results: list[Check] = field(default_factory=list)
    blocking_failures: list[Check] = field(default_factory=list)
    """The failures that prevent the build from being stored."""

    @property
    def targets(self) -> list[Target]:
        """The artifact's targets that the requested GPUs would run."""
        return self.artifact.targets_for(self.requested_gpus)

    def connect(self, runner: Sequence[str] = ()) -> AbstractContextManager[Machine]:
        """Connect to the machine that runs the checks' programs: this one, or `runner`'s node."""
        python = self.environment.python.executable
        return connect(python, self.temp_dir, seconds=self.options.timeout, runner=runner)


def check_by_reading(run: CheckRun) -> None:
    """Run the checks that only read the artifact, and add their results to `run`."""
    reading = Reading(run.artifact, run.options.runtime_paths, run.options.max_glibc)
    _run_rows(BY_READING, reading, run)


def check_by_loading(run: CheckRun, environment: RuntimeEnvironment) -> CheckRun:
    """Return a copy of `run` with the results of loading the artifact in `environment`."""
    run = replace(run, results=list(run.results), blocking_failures=list(run.blocking_failures))
    run.environment = environment
    with events.task("loading the artifact"), run.connect() as machine:
        loading = Loading(
            run.artifact, environment, machine, run.options, run.requested_gpus, run.results
        )
        _run_rows(BY_LOADING, loading, run)
    return run


def _run_rows(rows: Sequence[CheckRow[Input]], check_input: Input, run: CheckRun) -> None:
    for row in rows:
        check = _run_row(row, check_input) if row.applies(run.artifact) else None
        if not check:
            continue
        if row.on_failure == "warn":
            events.warn(f"{check.detail}; {row.hint}")
            continue
        if any(script.name == check.name for script in run.artifact.scripts):
            check = msgspec.structs.replace(check, name=check.name + BUILT_IN_SUFFIX)
        run.results.append(check)
        if check.status == "failed" and row.on_failure in ("refuse", "refuse any"):
            run.blocking_failures.append(check)


def _run_row(row: CheckRow[Input], check_input: Input) -> Check | None:
    try:
        return row.run(check_input)
    except (HipbuildError, OSError):  # A full disk says nothing about the artifact.
        raise
    except Exception as error:  # noqa: BLE001 (a bug in a check must not count as a pass)
        return Check(
            row.name, "failed", f"internal error in the check: {type(error).__name__}: {error}"
        )


def check_by_scripts(run: CheckRun) -> None:
    """Run the recipe's own checks that need no GPU, and add their results to `run`."""
    obstacle = obstacle_to_running(run.artifact, run.results)
    for script in run.artifact.scripts:
        if script.runs == "per-gpu":
            continue
        targets = [None] if script.runs == "once" else run.targets
        if obstacle or not targets:
            reason = obstacle or "specify a target with --arch"
            run.results.append(Check(script.name, "not-run", reason))
            continue
        with events.task(f"checking {script.name}"), run.connect() as machine:
            loading = Loading(run.artifact, run.environment, machine, run.options)
            run.results += (run_own_check(loading, script, target, {}) for target in targets)
