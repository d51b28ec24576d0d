"""`hipbuild index`."""

from pathlib import Path

import click

from hipbuild.cli.outcome import Outcome, dry_run_option, reports, wheelhouse_option


@click.group()
def index() -> None:
    """Look after the wheelhouse's indexes."""


@index.command(epilog="Example: hipbuild index promote wheels/files/saxpy/saxpy-1.0+rocm...whl")
@click.argument("file")
@wheelhouse_option
@dry_run_option
@reports
def promote(outcome: Outcome, /, *, file: str, wheelhouse: str | None, dry_run: bool) -> None:
    """Make a published wheel the one that pip and uv choose."""
    from hipbuild import wheelhouse as store
    from hipbuild.config import load_settings

    house = store.Wheelhouse.open(load_settings(wheelhouse=wheelhouse).wheelhouse)
    name = Path(file).name
    indexes = store.promote(house, name, dry_run=dry_run)
    outcome.document |= {"file": name, "indexes": indexes}
    outcome.lines.append(
        f"{name} {'would be' if dry_run else 'is'} current in {', '.join(indexes)}"
    )
