"""`hipbuild toolchain`."""

from contextlib import suppress

import click

from hipbuild.base.errors import MissingError
from hipbuild.cli import completion, option
from hipbuild.cli.outcome import Outcome, reports
from hipbuild.cli.text import headed_table


@click.group(epilog="Example: hipbuild toolchain list")
def toolchain() -> None:
    """List, install and remove ROCm toolchains."""


@toolchain.command("list", epilog="Example: hipbuild toolchain list --json")
@reports
def list_(outcome: Outcome) -> None:
    """List the ROCm toolchains that are installed or available."""
    from hipbuild.rocm.interpreter import find_interpreter
    from hipbuild.rocm.toolchain.inventory import list_toolchains

    settings = option.load_settings()
    scripts_dir = None
    with suppress(MissingError):
        scripts_dir = find_interpreter(settings.python, settings.project_dir).scripts_dir
    outcome.document["toolchains"] = entries = list_toolchains(settings, scripts_dir)
    rows = []
    for entry in entries:
        contents = " ".join(entry.components) if entry.installed else "(not installed)"
        rows.append((entry.rocm, entry.hip, entry.origin, str(entry.path), contents))
    outcome.lines += headed_table(("ROCm", "HIP", "origin", "path", "components"), rows)


@toolchain.command(epilog="Example: hipbuild toolchain install --component hipblas")
@click.argument("version", required=False)
@click.option(
    "-c",
    "--component",
    "components",
    metavar="NAME",
    shell_complete=completion.components,
    multiple=True,
    help="Also install this ROCm library, or `all` of them. Can be repeated.",
)
@click.option(
    "--runtime", is_flag=True, help="Also install the run-time dependencies of those libraries."
)
@click.option("--index", metavar="URL", help="Install AMD's pip SDK from this index instead.")
@option.arch
@option.offline
@option.dry_run
@reports
def install(
    outcome: Outcome,
    version: str | None,
    components: tuple[str, ...],
    runtime: bool,
    index: str | None,
    arch: tuple[str, ...] | None,
    offline: bool | None,
    dry_run: bool,
) -> None:
    """Install a ROCm toolchain, without root.

    A build does this automatically if it needs to.
    """
    from hipbuild.rocm.toolchain.managed import install_toolchain

    settings = option.load_settings(rocm_index=index, offline=offline, arch=arch)
    names = " ".join(components).replace(",", " ").split()
    home = install_toolchain(
        settings, version, components=names, runtime=runtime, from_pip=bool(index), dry_run=dry_run
    )
    outcome.document["path"] = home
    if not dry_run:
        outcome.lines.append(f"installed in {home}")


@toolchain.command(epilog="Example: hipbuild toolchain remove 7.2.4")
@click.argument("version")
@option.dry_run
@reports
def remove(outcome: Outcome, version: str, dry_run: bool) -> None:
    """Remove a toolchain that hipbuild installed.

    VERSION is a ROCm version, or the toolchain's directory.
    """
    from hipbuild.rocm.toolchain.managed import remove_toolchain
    from hipbuild.tools.cache import has_queued_jobs

    settings = option.load_settings()
    is_awaited = has_queued_jobs(settings)
    home = remove_toolchain(settings, version, is_awaited=is_awaited, dry_run=dry_run)
    outcome.document["path"] = home
    outcome.lines.append(f"{'would remove' if dry_run else 'removed'} {home}")
