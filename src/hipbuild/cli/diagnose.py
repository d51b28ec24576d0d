"""`hipbuild doctor` and `hipbuild explain`."""

import io
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

import click

from hipbuild.base import events
from hipbuild.base.errors import CheckError, InputError
from hipbuild.base.wording import counted
from hipbuild.cli import completion, option
from hipbuild.cli.outcome import Outcome, reports
from hipbuild.cli.text import Verbatim, table

if TYPE_CHECKING:
    from hipbuild.explain.explanation import Cause, Explanation


@click.command(epilog="Example: hipbuild doctor --project --arch MI210")
@option.path(
    "--project",
    "[DIR]",
    "Also look into its torch and packages. [default: the project around here]",
    is_flag=False,
    flag_value=".",
)
@option.arch
@option.path("--python", "EXE", "Look into this Python's packages.")
@option.path(
    "--report",
    "[FILE]",
    "Also write a file for a bug report, with no secret, user name or host name. "
    "[default: hipbuild-report.txt]",
    is_flag=False,
    flag_value=".",
)
@reports
def doctor(outcome: Outcome, project: str | None, report: str | None, **flags: Any) -> None:
    """Examine the GPUs, driver, variables and toolchains, and give a cure for each fault."""
    from hipbuild.doctor.examine import examine
    from hipbuild.doctor.report import check_can_write, write_report
    from hipbuild.settings.load import project_path

    report_place = option.absolute_path(report)
    if report_place:
        check_can_write(report_place)
    named = None if project == "." else project
    folder = project_path(named) if project or flags["python"] or report else None
    settings = option.load_settings(folder if named else None, **flags)
    diagnosis = examine(settings, folder)
    outcome.document |= vars(diagnosis)
    rows: list[tuple[str, str]] = []
    for finding in diagnosis.findings:
        rows.append((finding.status, f"{finding.name}: {finding.detail}"))
        if finding.cure:
            rows.append(("  cure", Verbatim(finding.cure)))
    outcome.lines += table(rows)
    if folder and report_place:
        written = write_report(diagnosis, settings, folder, report_place)
        outcome.document["report"] = written
        outcome.lines.append(f"wrote {written}; read it before you send it")
    if failed := [finding for finding in diagnosis.findings if finding.status == "failed"]:
        message = f"{counted(len(failed), 'fault')}; the first: {failed[0].detail}"
        raise CheckError("faults-found", message, hint=str(failed[0].cure))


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
