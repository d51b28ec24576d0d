"""`hipbuild install`."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from hipbuild.base.settings.flags import SettingFlags
from hipbuild.base.wording import format_list
from hipbuild.cli import completion, option
from hipbuild.cli.outcome import Outcome, reports
from hipbuild.cli.text import display_path, labelled

if TYPE_CHECKING:
    from typing_extensions import Unpack


@click.command(epilog="Example: hipbuild install llama.cpp --prefix ~/.local")
@click.argument("name", shell_complete=completion.published)
@option.path("--prefix", "DIR", "Install the programs into DIR/bin.", required=True)
@option.arch
@option.path(
    "--modulefile",
    "FILE",
    "Also write a modulefile: Lua if FILE ends in .lua, otherwise Tcl.",
)
@option.path("--rocm", "PATH|VERSION", "The ROCm to run with. [default: a compatible one]")
@option.wheelhouse_or_url
@option.offline
@option.dry_run
@reports
def install(
    outcome: Outcome,
    name: str,
    prefix: str,
    modulefile: str | None,
    dry_run: bool,
    **flags: "Unpack[SettingFlags]",
) -> None:
    """Install programs built by `hipbuild binary`.

    NAME is the name of a recipe, its .toml file, or the path of an archive.
    """
    from hipbuild.base.paths import absolute
    from hipbuild.tools.install.install import InstallRequest, install_programs

    directory = absolute(prefix, Path.cwd())
    module = option.absolute_path(modulefile)
    request = InstallRequest(name=name, prefix=directory, modulefile=module, dry_run=dry_run)
    result = install_programs(request, option.load_settings(**flags))
    outcome.document["installed"] = result
    programs = f"{format_list(result.programs)}, in {result.prefix / 'bin'}"
    rows = [
        ("archive", display_path(result.archive)),
        ("programs", programs if result.programs else None),
        ("ROCm", result.rocm),
        ("override", f"HSA_OVERRIDE_GFX_VERSION={result.override}" if result.override else None),
        ("modulefile", module),
    ]
    state = "would be installed" if dry_run else "installed"
    outcome.lines += [f"{result.name} for {result.target}: {state}", *labelled(rows)]
