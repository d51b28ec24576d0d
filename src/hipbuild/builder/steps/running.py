"""Run a step's command under the supervisor, log its output, and explain its failure."""

import os
import re
import shlex
import shutil
from collections.abc import Mapping
from pathlib import Path

from hipbuild.base import events, process
from hipbuild.base.errors import BuildError
from hipbuild.base.redaction import log_redactor_for
from hipbuild.builder.steps.isolation import isolating
from hipbuild.builder.steps.workspace import Workspace
from hipbuild.rocm.explain.explanation import Cause, Explanation, explain_log
from hipbuild.rocm.interpreter import bare_python

_NINJA_STATUS = re.compile(r"\[(\d+)/(\d+)\] ")


def run_step(
    title: str,
    command: process.Command,
    cwd: Path,
    env: Mapping[str, str],
    workspace: Workspace,
    *,
    cut_network: bool,
) -> None:
    """Run a command with its output in the log and Ninja's count as progress. Raise if it fails."""
    if not shutil.which(command[0], path=env.get("PATH")):
        raise process.not_runnable(command[0], "it is not on PATH")
    prefix = _supervising(workspace.steps_lock)
    prefix += isolating(workspace.mounts_file, cut_network=cut_network)
    log_file, redact = workspace.log_file, log_redactor_for(env)
    with (
        events.task(title) as advance,
        log_file.open("a", encoding="utf-8", errors="backslashreplace", buffering=1) as log,
    ):

        def on_line(line: str) -> None:
            log.write(redact(line))
            if status := _NINJA_STATUS.match(line):
                advance(int(status[1]), int(status[2]))

        log.write(f"\n$ {redact(shlex.join(map(str, command)))}\n")
        start = log.tell()
        if status := process.stream([*prefix, *command], cwd=cwd, env=env, on_line=on_line):
            log.write(f"\nexit status {status}\n")
    if status:
        explanation = _explained(log_file, start)
        message, hint = f"{title} failed with exit status {status}", f"the full log is {log_file}"
        if cause := _first_cause(explanation, workspace):
            message, hint = f"{message}: {cause.cause}", f"{cause.cure}; {hint}"
        detail = explanation.excerpt.removesuffix(f"exit status {status}")
        raise BuildError("build-failed", message, detail=detail, hint=hint)


def _explained(log_file: Path, start: int = 0) -> Explanation:
    with log_file.open("rb") as log:
        log.seek(start)
        return explain_log(log, "the log", log_file.stat().st_size, is_own_build=True)


def _first_cause(explanation: Explanation, workspace: Workspace) -> Cause | None:
    # CMake keeps to itself why its first HIP program failed.
    first = next(iter(explanation.causes), None)
    if first and first.kind == "unidentified-compiler":
        inner_logs = workspace.root.rglob("CMakeFiles/CMakeConfigureLog.yaml")
        if inner := next(inner_logs, None):
            return next(iter(_explained(inner).causes), first)
    return first


def _supervising(lock_file: Path) -> list[str]:
    program = Path(__file__).with_name("supervisor.py")
    return [*bare_python(), str(program), str(os.getpid()), str(lock_file)]
