"""`hipbuild install`."""

from pathlib import Path
from typing import Any

import click

from hipbuild.base.wording import listed
from hipbuild.cli import completion
from hipbuild.cli.flags import arch_option, dry_run_option, offline_option, wheelhouse_or_url_option
from hipbuild.cli.outcome import Outcome, reports
from hipbuild.cli.text import shown, table


@click.command(epilog="Example: hipbuild install llama.cpp --prefix ~/.local")
@click.argument("name", shell_complete=completion.published)
@click.option(
    "--prefix",
    metavar="DIR",
    type=completion.PATH,
    required=True,
    help="The programs appear in DIR/bin.",
)
@arch_option
@click.option(
    "--modulefile",
    metavar="FILE",
    type=completion.PATH,
    help="Also write one: Tcl, or Lua for FILE.lua.",
)
@click.option(
    "--rocm",
    metavar="PATH|VERSION",
    type=completion.PATH,
    help="The ROCm to run with. [default: one that fits]",
)
@wheelhouse_or_url_option
@offline_option
@dry_run_option
@reports
def install(
    outcome: Outcome,
    /,
    *,
    name: str,
    prefix: str,
    modulefile: str | None,
    dry_run: bool,
    **flags: Any,
) -> None:
    """Install programs that `hipbuild binary` built. NAME may also be an archive's path."""
    from hipbuild.base.paths import absolute
    from hipbuild.install.install import InstallRequest, install_programs
    from hipbuild.settings.load import load_settings

    request = InstallRequest(
        name=name,
        prefix=absolute(prefix, Path.cwd()),
        modulefile=absolute(modulefile, Path.cwd()) if modulefile else None,
        dry_run=dry_run,
    )
    settings = load_settings(**flags)
    outcome.document["installed"] = done = install_programs(request, settings)
    rows = [
        ("archive", shown(done.archive)),
        ("programs", done.programs and f"{listed(done.programs)}, in {done.prefix / 'bin'}"),
        ("ROCm", done.rocm),
        ("override", done.override and f"HSA_OVERRIDE_GFX_VERSION={done.override}"),
        ("modulefile", request.modulefile),
    ]
    outcome.lines.append(f"{done.name} for {done.target}: {'would be ' * dry_run}installed")
    outcome.lines += table([(title, str(value)) for title, value in rows if value], "  ")
