"""`hipbuild doctor`."""

import click

from hipbuild.base.errors import CheckError
from hipbuild.base.wording import pluralize
from hipbuild.cli import option
from hipbuild.cli.outcome import Outcome, reports
from hipbuild.cli.text import Verbatim, table


@click.command(epilog="Example: hipbuild doctor --project --arch MI210")
@option.path(
    "--project",
    "[DIR]",
    "Also check a project's torch and installed packages. [default: the current project]",
    is_flag=False,
    flag_value=".",
)
@option.arch
@option.path("--python", "PYTHON", "Check the packages that are installed for this Python.")
@option.path(
    "--report",
    "[FILE]",
    "Also write a file for a bug report, without secrets, user names or host names. "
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
    """Diagnose problems with this machine's GPU and ROCm setup.

    It checks the GPUs, the driver, environment variables and toolchains, and suggests a fix for
    each problem.
    """
    from hipbuild.base.settings.load import project_path
    from hipbuild.tools.doctor.examine import examine
    from hipbuild.tools.doctor.report import check_can_write, write_report

    report_path = option.absolute_path(report)
    if report_path:
        check_can_write(report_path)
    explicit_project = None if project == "." else project
    directory = project_path(explicit_project) if project or python or report else None
    settings = option.load_settings(
        directory if explicit_project else None, arch=arch, python=python
    )
    diagnosis = examine(settings, directory)
    outcome.document |= vars(diagnosis)
    rows: list[tuple[str, str]] = []
    for finding in diagnosis.findings:
        rows.append((finding.status, f"{finding.name}: {finding.detail}"))
        if finding.cure:
            rows.append(("  fix", Verbatim(finding.cure)))
    outcome.lines += table(rows)
    if directory and report_path:
        written = write_report(diagnosis, settings, directory, report_path)
        outcome.document["report"] = written
        outcome.lines.append(f"wrote {written}; review it before you share it")
    if failed := [finding for finding in diagnosis.findings if finding.status == "failed"]:
        names = ", ".join(dict.fromkeys(finding.name for finding in failed))
        message = f"found {pluralize(len(failed), 'problem')}: {names}"
        raise CheckError("faults-found", message, hint="apply the fix under each failed check")
