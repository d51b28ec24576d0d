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
from hipbuild.cli.text import Verbatim, labelled, table

if TYPE_CHECKING:
    from hipbuild.rocm.explain.explanation import Cause, Explanation

_VENDORS = {"nvidia": "an NVIDIA", "intel": "an Intel", "apple": "an Apple"}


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
    outcome.document["facts"] = explanation.facts
    outcome.lines += _lines_for(explanation)


def _read_log(log: str) -> "Explanation":
    from hipbuild.rocm.explain.explanation import explain_log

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


def _lines_for(explanation: "Explanation") -> list[str]:
    causes, facts = explanation.causes, explanation.facts
    lines = [line for cause in causes for line in _lines_for_cause(cause)]
    if not causes:
        lines.append("hipbuild knows no failure in this log")
    if not causes and facts.vendor not in (None, "amd"):
        lines.append(
            f"it is from a machine with {_VENDORS[facts.vendor]} GPU, so no ROCm cause is given"
        )
    if explanation.error_line and not explanation.covers_first_error:
        lines.append(f"the log's first error is in line {explanation.error_line}:")
        lines += (f"  {line}" for line in explanation.excerpt.splitlines())
    if told := labelled((name.replace("_", " "), value) for name, value in vars(facts).items()):
        lines += ["the log tells", *told]
    return lines


def _lines_for_cause(cause: "Cause") -> list[str]:
    quote = (f"line {cause.line}", Verbatim(cause.text))
    if cause.follows:
        return [f"  which led to {cause.kind}", *table([quote], "    ")]
    rows = [quote, ("cause", cause.cause), ("cure", cause.advice)]
    if cause.command:
        rows.append(("run", Verbatim(cause.command)))
    return [cause.kind, *table(rows, "  ")]
