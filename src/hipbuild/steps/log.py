"""Run a build command: all output to the log, Ninja's count as progress, a failure explained."""

import re
import shlex
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path

from hipbuild.base import events, process
from hipbuild.base.errors import BuildError
from hipbuild.base.redaction import log_redactor_for
from hipbuild.explain.explanation import Cause, Explanation, explain_log
from hipbuild.steps.workspace import Workspace

_NINJA_STATUS = re.compile(r"\[(\d+)/(\d+)\] ")


def run_step(
    title: str,
    command: process.Command,
    *,
    cwd: Path,
    env: Mapping[str, str],
    workspace: Workspace,
    prefix: Sequence[str],
) -> None:
    if not shutil.which(command[0], path=env.get("PATH")):
        raise process.not_runnable(command[0], "it is not on PATH")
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
        cause = _first_cause(explanation, workspace)
        raise BuildError(
            "build-failed",
            f"{title} failed with exit status {status}" + (f": {cause.cause}" if cause else ""),
            detail=explanation.excerpt.removesuffix(f"exit status {status}"),
            hint=(f"{cause.cure}; " if cause else "") + f"the full log is {log_file}",
        )


def _explained(log_file: Path, start: int = 0) -> Explanation:
    with log_file.open("rb") as log:
        log.seek(start)
        return explain_log(log, "the log", log_file.stat().st_size)


def _first_cause(explanation: Explanation, workspace: Workspace) -> Cause | None:
    """CMake keeps to itself why its first HIP program failed."""
    first = next(iter(explanation.causes), None)
    if first and first.kind == "unidentified-compiler":
        for inner in workspace.root.rglob("CMakeFiles/CMakeConfigureLog.yaml"):
            return next(iter(_explained(inner).causes), first)
    return first
