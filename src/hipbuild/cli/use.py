"""`hipbuild use`."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from hipbuild.cli import completion, option
from hipbuild.cli.outcome import Outcome, reports
from hipbuild.cli.text import shown, table

if TYPE_CHECKING:
    from hipbuild.projects.use import Used


@click.command(epilog="Example: hipbuild use bitsandbytes flash-attn --site-torch")
@click.argument("names", metavar="[NAME]...", shell_complete=completion.published, nargs=-1)
@option.path("--project", "DIR", "The uv project. [default: the one around here]")
@option.arch
@click.option(
    "--via",
    type=click.Choice(["path", "index"]),
    help="How uv gets the wheel. [default: as it does now, else path]",
)
@click.option("--upgrade", is_flag=True, help="Move to the current build. With no NAME, of all.")
@click.option("--torch-index", metavar="URL", help="Take torch and its Triton from this index.")
@click.option("--site-torch", is_flag=True, help="Keep the torch of a loaded module.")
@option.path("--python", "EXE", "The Python to fit. [default: the project's]")
@option.wheelhouse_or_url
@option.offline
@option.dry_run
@reports
def use(outcome: Outcome, project: str | None, torch_index: str | None, **flags: Any) -> None:
    """Make a uv project take wheels from the wheelhouse, and lock it.

    NAME is a wheel's or its recipe's name, and may have a version, as in 'NAME==0.50.1'.
    """
    from hipbuild.base.paths import absolute
    from hipbuild.projects import use as projects
    from hipbuild.settings.load import project_folder
    from hipbuild.settings.model import FORMS

    if torch_index is not None and flags["site_torch"]:
        raise click.UsageError("--torch-index and --site-torch exclude each other")
    if torch_index == "":
        raise click.BadParameter("it is empty", param_hint="--torch-index")
    folder = project_folder(project)
    if torch_index and "://" not in torch_index:
        torch_index = absolute(torch_index, Path.cwd()).as_uri()
    given = {name: flags.pop(name) for name in FORMS if name in flags}
    request = projects.UseRequest(folder=folder, torch_index=torch_index, **flags)
    used = projects.use(request, option.load_settings(folder if project else None, **given))
    outcome.document["used"] = used
    outcome.lines += _summary(used, dry_run=request.dry_run)


def _summary(used: "Used", *, dry_run: bool) -> list[str]:
    rows = [(each.name, each.version, ", ".join(each.targets)) for each in used.packages]
    lines = [used.diff, ""] if used.diff else []
    lines += table(rows)
    lines += [f"{'would add' if dry_run else 'added'} {shown(path)}" for path in used.new_files]
    if not (used.diff or used.new_files):
        return [*lines, "nothing to change"]
    if dry_run:
        return [*lines, "nothing was changed"]
    default, *others = used.groups or ("",)
    remark = f"    # {default}" if default else ""
    lines.append(f"locked; to install it: uv sync{remark}")
    return lines + [
        f"  UV_PROJECT_ENVIRONMENT=.venv-{group} uv sync --no-group {default} --group {group}"
        for group in others
    ]
