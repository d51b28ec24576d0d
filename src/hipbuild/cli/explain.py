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

_VENDORS = {"nvidia": "NVIDIA", "intel": "Intel", "apple": "Apple"}


@click.command(epilog="Example: python train.py 2>&1 | hipbuild explain")
@click.argument("log", default="-", type=completion.PATH)
@reports
def explain(outcome: Outcome, log: str) -> None:
    """Find the cause and the fix of a failure in a log.

    LOG is the output of a build, an installation or a program. Without LOG, or with -, read
    standard input.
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
            raise click.UsageError("no LOG was given, and standard input is closed")
        if sys.stdin.isatty():
            events.note("paste the log, then press Ctrl-D")
        return explain_log(cast("io.BufferedReader", sys.stdin.buffer), "standard input")
    path = Path(log)
    try:
        with path.open("rb") as file:
            return explain_log(file, str(path), path.stat().st_size)
    except OSError as error:
        hint = "specify a log file, or pipe one in"
        raise InputError("bad-log", f"cannot read {path}: {error.strerror}", hint=hint) from error


def _lines_for(explanation: "Explanation") -> list[str]:
    causes = explanation.causes
    facts = explanation.facts
    lines = [line for cause in causes for line in _lines_for_cause(cause)]
    if not causes:
        lines.append("no known failure was found in this log")
    if not causes and facts.vendor not in (None, "amd"):
        vendor = _VENDORS[facts.vendor]
        lines.append(f"the log shows an {vendor} GPU, so ROCm failures were not considered")
    if explanation.error_line and not explanation.covers_first_error:
        lines.append(f"the first error is on line {explanation.error_line}:")
        lines += (f"  {line}" for line in explanation.excerpt.splitlines())
    if rows := labelled((name.replace("_", " "), value) for name, value in vars(facts).items()):
        lines += ["detected in the log", *rows]
    return lines


def _lines_for_cause(cause: "Cause") -> list[str]:
    quote = (f"line {cause.line}", Verbatim(cause.text))
    if cause.follows:
        return [f"  which led to {cause.kind}", *table([quote], "    ")]
    rows = [quote, ("cause", cause.cause)]
    # A last sentence such as "To list the ROCm installations" introduces a command that only
    # gives information, so that command must not look like the fix.
    fix, _, last_sentence = cause.advice.rpartition(". ")
    if cause.command and fix and last_sentence.startswith("To "):
        purpose = f"to {last_sentence.removeprefix('To ')}"
        rows += [("fix", fix), ("next", Verbatim(f"{purpose}: {cause.command}"))]
    else:
        rows.append(("fix", cause.advice))
        if cause.command:
            rows.append(("run", Verbatim(cause.command)))
    return [cause.kind, *table(rows, "  ")]
