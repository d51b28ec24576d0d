"""`hipbuild cache`."""

import click

from hipbuild.base.wording import format_size
from hipbuild.cli import option
from hipbuild.cli.outcome import Outcome, reports
from hipbuild.cli.text import table


@click.group(epilog="Example: hipbuild cache prune --older-than 7")
def cache() -> None:
    """Show the size of the cache, or prune it."""


@cache.command(epilog="Example: hipbuild cache info --json")
@reports
def info(outcome: Outcome) -> None:
    """Show the size of each part of the cache."""
    from hipbuild.builder.steps.ccache import header_cache_size
    from hipbuild.tools.cache import cache_parts

    settings = option.load_settings()
    outcome.document["parts"] = parts = cache_parts(settings)
    visible = [part for part in parts if part.size or outcome.verbose]
    outcome.lines += table(
        [(part.name, format_size(part.size), str(part.path)) for part in visible]
    )
    total = format_size(sum(part.size for part in parts))
    headers = format_size(header_cache_size(settings.compiler_cache_size))
    limits = f"{settings.compiler_cache_size} of compiled code, {headers} of precompiled headers"
    outcome.lines.append(f"total: {total} (limits: {limits})")


@cache.command(epilog="Example: hipbuild cache prune --older-than 7")
@click.option(
    "--older-than",
    "days",
    metavar="DAYS",
    type=option.Integer(0, 10**5),
    default=30,
    show_default=True,
    help="Remove entries that have not been used for this many days.",
)
@click.option(
    "--all",
    "everything",
    is_flag=True,
    help="Remove everything, including the commits that branches resolved to.",
)
@option.dry_run
@reports
def prune(outcome: Outcome, days: int, everything: bool, dry_run: bool) -> None:
    """Remove old sources, compiled code and failed builds.

    Entries that are in use are kept, and so are failed builds that you have edited.
    """
    from hipbuild.tools.cache import prune_cache

    parts = prune_cache(option.load_settings(), None if everything else days, dry_run=dry_run)
    outcome.document["parts"] = parts
    outcome.lines += table([(part.name, format_size(part.size)) for part in parts if part.size])
    total = format_size(sum(part.size for part in parts))
    outcome.lines.append(f"{'would remove' if dry_run else 'removed'} {total}")
