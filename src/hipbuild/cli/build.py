"""`hipbuild wheel` and `hipbuild binary`."""

import shlex
from typing import TYPE_CHECKING, Any

import click

from hipbuild.cli.flags import (
    dry_run_option,
    recipe_options,
    require_gpu_option,
    runner_option,
    together,
    wheelhouse_option,
)
from hipbuild.cli.outcome import Outcome, reports
from hipbuild.cli.text import check_rows, shown, table
from hipbuild.wording import size_text

if TYPE_CHECKING:
    from hipbuild.jobs import Artifact, Planned


_build_options = together(
    click.argument("recipes", metavar="RECIPE...", nargs=-1, required=True),
    recipe_options,
    click.option("--fat", is_flag=True, help="One artifact for all the targets, not one each."),
    wheelhouse_option,
    click.option(
        "-j", "--jobs", metavar="N", type=click.IntRange(min=1), help="Compilers at a time."
    ),
    click.option(
        "--launcher/--no-launcher",
        default=None,
        help="Split, cache and share the passes of each compile. [default: on]",
    ),
    require_gpu_option,
    runner_option,
    click.option("--update", is_flag=True, help="Resolve a branch and build requirements again."),
    dry_run_option,
)


@click.command(epilog="Example: hipbuild wheel bitsandbytes --arch MI210")
@_build_options
@reports
def wheel(outcome: Outcome, /, **flags: Any) -> None:
    """Build, verify and publish wheels.

    RECIPE is a name from `hipbuild recipe list`, or a .toml file.
    """
    _build(outcome, flags | {"kind": "wheel"})


@click.command(epilog="Example: hipbuild binary llama.cpp --arch 'RX 7900 XTX'")
@_build_options
@reports
def binary(outcome: Outcome, /, **flags: Any) -> None:
    """Build, verify and publish programs, as archives for `hipbuild install`.

    RECIPE is a name from `hipbuild recipe list`, or a .toml file.
    """
    _build(outcome, flags | {"kind": "binary"})


def _build(outcome: Outcome, flags: dict[str, Any]) -> None:
    from hipbuild.config import NAMES, load_settings
    from hipbuild.jobs import Report, Request, build_all

    report = Report(errors=outcome.errors)
    outcome.document["artifacts"] = report.artifacts
    if flags["dry_run"]:
        outcome.document["planned"] = report.planned
    elsewhere = ["--wheelhouse", flags["wheelhouse"]] if flags["wheelhouse"] else []
    settings = load_settings(**{name: flags.pop(name) for name in NAMES if name in flags})
    try:
        build_all(Request(**flags), settings, report)
    finally:
        for artifact in report.artifacts:
            outcome.lines += _summary(artifact, elsewhere)
        for planned in report.planned:
            outcome.lines += _preview(planned)


def _summary(artifact: "Artifact", elsewhere: list[str]) -> list[str]:
    state = "already built" if artifact.cached else "built"
    rows = [
        ("file", f"{shown(artifact.path)} ({size_text(artifact.size)})"),
        ("sha256", artifact.sha256),
        *check_rows(artifact.checks),
        *(("install", shlex.join(words)) for words in _ways_to_install(artifact, elsewhere)),
    ]
    return [f"{artifact.recipe} for {', '.join(artifact.targets)}: {state}", *table(rows, "  ")]


def _ways_to_install(artifact: "Artifact", elsewhere: list[str]) -> list[list[str]]:
    if artifact.path.suffix != ".whl":
        return [["hipbuild", "install", shown(artifact.path), "--prefix", "DIR"]]
    pin = f"{artifact.name}=={artifact.version}"
    with_uv = ["hipbuild", "use", artifact.name, "--arch", ",".join(artifact.targets)]
    with_pip = [["pip", "install", "--extra-index-url", i.as_uri(), pin] for i in artifact.indexes]
    return [[*with_uv, *elsewhere], with_pip[0]] if with_pip else []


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
