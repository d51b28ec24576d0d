"""`hipbuild toolchain`."""

import click

from hipbuild.cli import completion
from hipbuild.cli.flags import dry_run_option, offline_option
from hipbuild.cli.outcome import Outcome, reports
from hipbuild.cli.text import headed_table


@click.group(epilog="Example: hipbuild toolchain list")
def toolchain() -> None:
    """List, install and remove ROCm toolchains."""


@toolchain.command("list", epilog="Example: hipbuild toolchain list --json")
@reports
def list_(outcome: Outcome, /) -> None:
    """Show every ROCm that hipbuild can find or install."""
    from contextlib import suppress

    from hipbuild.base.errors import MissingError
    from hipbuild.interpreter import find_interpreter
    from hipbuild.settings.load import load_settings
    from hipbuild.toolchain.inventory import list_toolchains

    settings, scripts_dir = load_settings(), None
    with suppress(MissingError):
        scripts_dir = find_interpreter(settings.python, settings.project_dir).scripts_dir
    outcome.document["toolchains"] = entries = list_toolchains(settings, scripts_dir)
    rows = []
    for entry in entries:
        contents = " ".join(entry.components) if entry.installed else "(not installed)"
        rows.append((entry.rocm, entry.hip, entry.origin, str(entry.path), contents))
    outcome.lines += headed_table(("ROCm", "HIP", "from", "folder", "components"), rows)


@toolchain.command(epilog="Example: hipbuild toolchain install --component hipblas")
@click.argument("version", required=False)
@click.option(
    "-c",
    "--component",
    "components",
    metavar="NAME",
    shell_complete=completion.components,
    multiple=True,
    help="A library, or all.",
)
@click.option("--runtime", is_flag=True, help="Also what only loading those libraries needs.")
@click.option("--index", metavar="URL", help="Install AMD's pip SDK from this index instead.")
@offline_option
@dry_run_option
@reports
def install(
    outcome: Outcome,
    /,
    *,
    version: str | None,
    components: tuple[str, ...],
    runtime: bool,
    index: str | None,
    offline: bool | None,
    dry_run: bool,
) -> None:
    """Install a ROCm, with no root. A build does this by itself where it must."""
    from hipbuild.settings.load import load_settings
    from hipbuild.toolchain.managed import install_toolchain

    outcome.document["path"] = home = install_toolchain(
        load_settings(rocm_index=index, offline=offline),
        version,
        components=[name for text in components for name in text.replace(",", " ").split()],
        runtime=runtime,
        from_pip=bool(index),
        dry_run=dry_run,
    )
    outcome.lines += [] if dry_run else [f"ready: {home}"]


@toolchain.command(epilog="Example: hipbuild toolchain remove 7.2.4")
@click.argument("version")
@dry_run_option
@reports
def remove(outcome: Outcome, /, *, version: str, dry_run: bool) -> None:
    """Remove a ROCm that hipbuild installed, named by its version or folder."""
    from hipbuild.cache import has_queued_jobs
    from hipbuild.settings.load import load_settings
    from hipbuild.toolchain.managed import remove_toolchain

    settings = load_settings()
    home = remove_toolchain(
        settings, version, is_awaited=has_queued_jobs(settings), dry_run=dry_run
    )
    outcome.document["path"] = home
    outcome.lines.append(f"{'would remove' if dry_run else 'removed'} {home}")
