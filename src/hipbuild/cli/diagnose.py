"""`hipbuild doctor`."""

import click

from hipbuild.base.errors import CheckError
from hipbuild.base.wording import counted
from hipbuild.cli import option
from hipbuild.cli.outcome import Outcome, reports
from hipbuild.cli.text import Verbatim, table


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
def doctor(
    outcome: Outcome,
    project: str | None,
    report: str | None,
    arch: tuple[str, ...] | None,
    python: str | None,
) -> None:
    """Examine the GPUs, driver, variables and toolchains, and give a cure for each fault."""
    from hipbuild.base.settings.load import project_path
    from hipbuild.tools.doctor.examine import examine
    from hipbuild.tools.doctor.report import check_can_write, write_report

    report_place = option.absolute_path(report)
    if report_place:
        check_can_write(report_place)
    named = None if project == "." else project
    folder = project_path(named) if project or python or report else None
    settings = option.load_settings(folder if named else None, arch=arch, python=python)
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
