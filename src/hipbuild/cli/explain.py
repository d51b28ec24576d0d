"""`hipbuild explain`."""

import io
import sys
from pathlib import Path
from typing import TYPE_CHECKING, cast

import click

from hipbuild.base import events
from hipbuild.base.errors import InputError
from hipbuild.cli import completion
from hipbuild.cli.outcome import Outcome, reports
from hipbuild.cli.text import Verbatim, table

if TYPE_CHECKING:
    from hipbuild.explain.explanation import Cause, Explanation


@click.command(epilog="Example: python train.py 2>&1 | hipbuild explain")
@click.argument("log", default="-", type=completion.PATH)
@reports
def explain(outcome: Outcome, log: str) -> None:
    """Name the cause and the cure of a failure in a build's or a program's log.

    With no LOG, or with -, it reads standard input.
    """
    explanation = _read_log(log)
    first_error = {"line": explanation.error_line, "text": explanation.excerpt}
    outcome.document["findings"] = explanation.causes
    outcome.document["first_error"] = first_error if explanation.error_line else None
    for cause in explanation.causes:
        outcome.lines += _lines_for(cause)
    if not explanation.causes:
        outcome.lines.append("hipbuild knows no failure in this log")
    if not explanation.causes and explanation.error_line:
        outcome.lines.append(f"its first error is in line {explanation.error_line}:")
        outcome.lines += (f"  {line}" for line in explanation.excerpt.splitlines())


def _read_log(log: str) -> "Explanation":
    from hipbuild.explain.explanation import explain_log

    if log == "-":
        if not sys.stdin:
            raise click.UsageError("there is no LOG, and standard input is closed")
        if sys.stdin.isatty():
            events.note("paste the log, and then press Ctrl-D")
        return explain_log(cast("io.BufferedReader", sys.stdin.buffer), "standard input")
    path = Path(log)
    try:
        with path.open("rb") as file:
            return explain_log(file, str(path), path.stat().st_size)
    except OSError as error:
        hint = "name a log file, or pipe one in"
        raise InputError("bad-log", f"cannot read {path}: {error.strerror}", hint=hint) from error


def _lines_for(cause: "Cause") -> list[str]:
    quote = (f"line {cause.line}", Verbatim(cause.text))
    if cause.follows:
        return [f"{cause.kind}, which follows from {cause.follows}", *table([quote], "  ")]
    return [cause.kind, *table([quote, ("cause", cause.cause), ("cure", cause.cure)], "  ")]
