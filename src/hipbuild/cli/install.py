"""`hipbuild install`."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from hipbuild.base.settings.flags import SettingFlags
from hipbuild.base.wording import listed
from hipbuild.cli import completion, option
from hipbuild.cli.outcome import Outcome, reports
from hipbuild.cli.text import labelled, shown

if TYPE_CHECKING:
    from typing_extensions import Unpack


@click.command(epilog="Example: hipbuild install llama.cpp --prefix ~/.local")
@click.argument("name", shell_complete=completion.published)
@option.path("--prefix", "DIR", "The programs appear in DIR/bin.", required=True)
@option.arch
@option.path(
    "--modulefile",
    "FILE",
    "Also write a modulefile. It is in Lua if FILE ends in .lua, else in Tcl.",
)
@option.path("--rocm", "PATH|VERSION", "The ROCm to run with. [default: one that fits]")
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
    """Install programs that `hipbuild binary` built.

    NAME is the name of a recipe, its .toml file, or the path of an archive.
    """
    from hipbuild.base.paths import absolute
    from hipbuild.tools.install.install import InstallRequest, install_programs

    folder = absolute(prefix, Path.cwd())
    module = option.absolute_path(modulefile)
    request = InstallRequest(name=name, prefix=folder, modulefile=module, dry_run=dry_run)
    outcome.document["installed"] = done = install_programs(request, option.load_settings(**flags))
    programs = f"{listed(done.programs)}, in {done.prefix / 'bin'}"
    rows = [
        ("archive", shown(done.archive)),
        ("programs", programs if done.programs else None),
        ("ROCm", done.rocm),
        ("override", f"HSA_OVERRIDE_GFX_VERSION={done.override}" if done.override else None),
        ("modulefile", module),
    ]
    state = "would be installed" if dry_run else "installed"
    outcome.lines += [f"{done.name} for {done.target}: {state}", *labelled(rows)]
