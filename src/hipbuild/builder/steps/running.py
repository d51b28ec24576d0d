"""Run a build step's command through `supervisor.py`, log its output, and explain a failure."""

import os
import re
import shlex
import shutil
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TextIO

from hipbuild.base import events, process
from hipbuild.base.errors import BuildError
from hipbuild.base.redaction import log_redactor_for
from hipbuild.builder.launcher import check_only
from hipbuild.builder.steps import obstacles
from hipbuild.builder.steps.baseline import source_names
from hipbuild.builder.steps.diagnostics import SourceMap, parse_diagnostics
from hipbuild.builder.steps.isolation import isolating
from hipbuild.builder.steps.workspace import Workspace
from hipbuild.rocm.explain.explanation import Cause, Explanation, explain_log
from hipbuild.rocm.explain.tables import load_tables
from hipbuild.rocm.interpreter import bare_python

_NINJA_STATUS = re.compile(r"\[(\d+)/(\d+)\] ")
_MAKE_HAS_FAILED = "make: *** Waiting for unfinished jobs"
_MAKE_ERROR_STATUS = 2


class _MakeFailedError(Exception):
    """Raised to stop a step as soon as make fails, instead of waiting for its other jobs."""


@dataclass(frozen=True)
class _Step:
    title: str
    command: process.Command
    cwd: Path
    env: Mapping[str, str]
    workspace: Workspace
    cut_network: bool

    def open_log(self) -> TextIO:
        path = self.workspace.log_file
        return path.open("a", encoding="utf-8", errors="backslashreplace", buffering=1)

    def run(self, write: Callable[[str], object]) -> int:
        """Run the command, pass each line of its output to `write`, and return its exit status."""
        supervisor = Path(__file__).with_name("supervisor.py")
        prefix = [*bare_python(), str(supervisor), str(os.getpid()), str(self.workspace.steps_lock)]
        prefix += isolating(self.workspace.mounts_file, cut_network=self.cut_network)
        with events.task(self.title) as advance:

            def on_line(line: str) -> None:
                write(line)
                if status := _NINJA_STATUS.match(line):
                    done, total = int(status[1]), int(status[2])
                    # A step may continue long after one of its Ninja or Cython runs has finished.
                    advance(*((done, total) if done < total else (0, None)))
                if self.command[0] == "make" and line.startswith(_MAKE_HAS_FAILED):
                    raise _MakeFailedError

            try:
                command = [*prefix, *self.command]
                return process.stream(command, cwd=self.cwd, env=self.env, on_line=on_line)
            except _MakeFailedError:
                return _MAKE_ERROR_STATUS


def run_step(
    title: str,
    command: process.Command,
    cwd: Path,
    env: Mapping[str, str],
    workspace: Workspace,
    *,
    cut_network: bool,
) -> None:
    """Run a build step, with its output in the log and Ninja's job count as progress.

    If the step fails, raise a BuildError with the cause and the fix, as far as they are known.
    """
    if not shutil.which(command[0], path=env.get("PATH")):
        raise process.not_runnable(command[0], "it is not on PATH")
    step = _Step(title, command, cwd, env, workspace, cut_network)
    redact = log_redactor_for(env)
    with step.open_log() as log:
        log.write(f"\n$ {redact(shlex.join(map(str, command)))}\n")
        start = log.tell()
        status = step.run(lambda line: log.write(redact(line)))
        if not status:
            return
        log.write(f"\nexit status {status}\n")
    raise _error_for(step, status, start)


def _error_for(step: _Step, status: int, start: int) -> BuildError:
    """Return the error for a failed step, whose output begins at offset `start` of the log."""
    log_file = step.workspace.log_file
    explanation = _explain(log_file, start)
    cause = _first_cause(explanation, step.workspace)
    message = f"{step.title} failed with exit status {status}"
    hint = f"the full log is {log_file}"
    detail = explanation.excerpt.removesuffix(f"exit status {status}")

    found = _find_obstacles(step, start) if _may_be_in_the_code(cause) else []
    if found:
        cause = _overall_cause(found, cause)
        message = f"{step.title} failed: {obstacles.summarize(found)}"
        detail = obstacles.describe(found, with_fixes=len(found) > 1)
    if cause:
        message = f"{step.title} failed: {cause.cause}"
        hint = f"{cause.cure}; {hint}"
    return BuildError("build-failed", message, detail=detail, hint=hint)


def _overall_cause(found: list[obstacles.Obstacle], from_log: Cause | None) -> Cause | None:
    """Return the one cause to put in a failed step's error message, or None if there is none.

    `found` has the compile problems, and `from_log` is the cause recognized in the step's log.
    Several problems with known causes give None, since each is explained separately.
    """
    causes = [obstacle.cause for obstacle in found if obstacle.cause]
    if not causes:
        return from_log
    if len(found) > 1:
        return None
    # The whole log also shows the target and the package, so its cause may be more precise.
    (cause,) = causes
    is_more_precise = from_log and from_log.kind == cause.kind and from_log.cause != cause.cause
    return from_log if is_more_precise else cause


def _may_be_in_the_code(cause: Cause | None) -> bool:
    """Return whether a failure may be due to the project's code, unlike a full disk for example."""
    stages = {kind.kind: kind.stage for kind in load_tables().failure}
    return not cause or stages[cause.kind] not in ("machine", "toolchain")


def _find_obstacles(step: _Step, start: int) -> list[obstacles.Obstacle]:
    """Return all the compile problems of a failed step, or [] if it had no compile errors.

    This reruns the step to check the remaining files. `start` is the step's offset in the log.
    """
    workspace = step.workspace
    log = workspace.log_file.read_bytes()
    output = log[start:].decode(errors="replace")
    diagnostics = parse_diagnostics(output)
    # CMake quotes the errors of its test compiles, which are not about the project's files.
    if not diagnostics or "-- Configuring incomplete" in output:
        return []
    with obstacles.discarding_outputs(workspace):
        check_output = _check_remaining_files(step) if (workspace / "launcher").is_dir() else ""
        whole_log = log.decode(errors="replace") + check_output
        source_map = SourceMap(workspace.root, step.cwd, whole_log, source_names(workspace.root))
        return obstacles.find_obstacles(output, check_output, step.cwd, workspace, source_map)


def _check_remaining_files(step: _Step) -> str:
    """Rerun a failed step to find the errors in files it did not reach, and return its output.

    The launcher only checks each file instead of compiling it. The errors are added to the log.
    """
    variables = {check_only.VARIABLE: "", "MAKEFLAGS": f"{step.env.get('MAKEFLAGS', '')} -k"}
    title = "a file failed to compile; checking the others"
    lines: list[str] = []
    replace(step, title=title, env={**step.env, **variables}).run(lines.append)
    redact = log_redactor_for(step.env)
    with step.open_log() as log:
        log.write("\nerrors found by checking the remaining files:\n")
        log.writelines(map(redact, obstacles.saved_messages(step.workspace)))
    return "".join(lines)


def _explain(log_file: Path, start: int = 0) -> Explanation:
    with log_file.open("rb") as log:
        log.seek(start)
        return explain_log(log, "the log", log_file.stat().st_size, is_own_build=True)


def _first_cause(explanation: Explanation, workspace: Workspace) -> Cause | None:
    first = next(iter(explanation.causes), None)
    # CMake writes the reason why its first HIP program failed only to its own log.
    if first and first.kind == "unidentified-compiler":
        cmake_logs = workspace.root.rglob("CMakeFiles/CMakeConfigureLog.yaml")
        if cmake_log := next(cmake_logs, None):
            return next(iter(_explain(cmake_log).causes), first)
    return first
