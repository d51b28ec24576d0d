"""`hipbuild wheel`."""

import shlex
from typing import TYPE_CHECKING, Any

import click

from hipbuild.cli.flags import (
    arch_option,
    dry_run_option,
    offline_option,
    require_gpu_option,
    runner_option,
    wheelhouse_option,
)
from hipbuild.cli.outcome import Outcome, reports
from hipbuild.cli.text import check_rows, shown, table
from hipbuild.wording import size_text

if TYPE_CHECKING:
    from hipbuild.jobs import Artifact, Planned


def _parse_options(
    _context: click.Context, _flag: object, pairs: tuple[str, ...]
) -> dict[str, str]:
    for pair in pairs:
        if "=" not in pair:
            raise click.BadParameter(f"{pair!r} is not NAME=VALUE")
    return dict(pair.split("=", 1) for pair in pairs)


@click.command(epilog="Example: hipbuild wheel bitsandbytes --arch MI210")
@click.argument("recipes", metavar="RECIPE...", nargs=-1, required=True)
@arch_option
@click.option("--fat", is_flag=True, help="One wheel for all the targets, not one each.")
@click.option("--ref", metavar="REF", help="A version that the recipe knows, or any git ref.")
@click.option("--source", metavar="PATH", help="A checkout or archive to build. It is only read.")
@click.option(
    "-o",
    "--option",
    "options",
    metavar="NAME=VALUE",
    multiple=True,
    callback=_parse_options,
    help="Set one of the recipe's options.",
)
@click.option("--rocm", metavar="PATH|VERSION", help="The ROCm to build with. [default: torch's]")
@click.option("--python", metavar="EXE", help="The Python, and so the torch, to build for.")
@wheelhouse_option
@click.option("-j", "--jobs", metavar="N", type=click.IntRange(min=1), help="Compilers at a time.")
@require_gpu_option
@runner_option
@offline_option
@click.option("--update", is_flag=True, help="Resolve a branch and build requirements again.")
@dry_run_option
@reports
def wheel(outcome: Outcome, /, **flags: Any) -> None:
    """Build, verify and publish wheels.

    RECIPE is a name, such as bitsandbytes, llama-cpp-python or hip-probe, or a .toml file.
    """
    from hipbuild.config import NAMES, load_settings
    from hipbuild.jobs import Report, Request, build_wheels

    report = Report(errors=outcome.errors)
    outcome.document["artifacts"] = report.artifacts
    if flags["dry_run"]:
        outcome.document["planned"] = report.planned
    flags["arch"] = flags["arch"] or None
    settings = load_settings(**{name: flags.pop(name) for name in NAMES if name in flags})
    try:
        build_wheels(Request(**flags), settings, report)
    finally:
        for artifact in report.artifacts:
            outcome.lines += _summary(artifact)
        for planned in report.planned:
            outcome.lines += _preview(planned)


def _summary(artifact: "Artifact") -> list[str]:
    state = "already built" if artifact.cached else "built"
    pin = f"{artifact.name}=={artifact.version}"
    installs = (
        ["pip", "install", "--extra-index-url", i.as_uri(), pin] for i in artifact.indexes[:1]
    )
    rows = [
        ("file", f"{shown(artifact.path)} ({size_text(artifact.size)})"),
        ("sha256", artifact.sha256),
        *check_rows(artifact.checks),
        *(("install", shlex.join(words)) for words in installs),
    ]
    return [f"{artifact.recipe} for {', '.join(artifact.targets)}: {state}", *table(rows, "  ")]


def _preview(planned: "Planned") -> list[str]:
    state = "already built" if planned.published else "would build"
    rows = [
        ("file", planned.published and shown(planned.published)),
        ("source", planned.source),
        ("patches", ", ".join(planned.patches)),
        ("toolchain", planned.toolchain),
        ("download", planned.download_size and f"{size_text(planned.download_size)} of toolchain"),
        ("python", planned.python),
    ]
    filled = [(name, str(value)) for name, value in rows if value]
    return [f"{planned.recipe} for {', '.join(planned.targets)}: {state}", *table(filled, "  ")]
