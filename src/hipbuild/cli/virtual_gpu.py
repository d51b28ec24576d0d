"""`hipbuild virtual-gpu`."""

from typing import Any

import click

from hipbuild.cli import option
from hipbuild.cli.outcome import Outcome, reports


@click.command(
    "virtual-gpu",
    context_settings={"allow_interspersed_args": False},
    epilog="Example: hipbuild virtual-gpu --arch 'RX 6700 XT' -- ./my-program",
)
@click.argument("command", metavar="-- COMMAND...", nargs=-1, required=True)
@option.arch
@option.path("--rocm", "PATH|VERSION", "The ROCm to run with, if torch brings none.")
@option.path("--python", "EXE", "The Python whose torch's ROCm to run with.")
@option.offline
@reports
def virtual_gpu(outcome: Outcome, command: tuple[str, ...], **flags: Any) -> None:
    """Run a program on a GPU that is not there, to see whether it starts. Nothing is computed.

    The program sees one virtual GPU for each target, and has ROCm's libraries on its path. The
    exit code is the program's.
    """
    from hipbuild.tools.virtual_gpu import run_on_virtual_gpus

    settings = option.load_settings(**flags)
    outcome.status = run_on_virtual_gpus(command, settings, to_stderr=outcome.as_json)
    outcome.document["status"] = outcome.status
