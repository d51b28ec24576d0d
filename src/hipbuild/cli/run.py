"""`hipbuild run` and `hipbuild virtual-gpu`."""

import click

from hipbuild.cli import option
from hipbuild.cli.outcome import Outcome, reports

_STOP_PARSING_AT_COMMAND = {"allow_interspersed_args": False}
_command_options = option.together(
    click.argument("command", metavar="-- COMMAND...", nargs=-1, required=True),
    option.path("--rocm", "PATH|VERSION", "The ROCm to run with, unless torch includes one."),
    option.path(
        "--python",
        "PYTHON",
        "The Python whose packages determine the ROCm. [default: the command's]",
    ),
    option.offline,
)


@click.command(
    "run",
    context_settings=_STOP_PARSING_AT_COMMAND,
    epilog="Example: hipbuild run -- python app.py",
)
@_command_options
@reports
def run_command(
    outcome: Outcome,
    command: tuple[str, ...],
    rocm: str | None,
    python: str | None,
    offline: bool | None,
) -> None:
    """Run a program with a compatible ROCm runtime.

    The runtime must be compatible with the installed wheels. hipbuild uses the ROCm in torch or on
    this machine, and otherwise installs the managed ROCm. It exits with the program's exit code.
    """
    from hipbuild.tools.run.command import run_with_rocm

    settings = option.load_settings(rocm=rocm, python=python, offline=offline)
    outcome.status = run_with_rocm(command, settings, python_flag=python, as_json=outcome.as_json)
    outcome.document["status"] = outcome.status


@click.command(
    "virtual-gpu",
    context_settings=_STOP_PARSING_AT_COMMAND,
    epilog="Example: hipbuild virtual-gpu --arch 'RX 6700 XT' -- ./my-program",
)
@option.arch
@_command_options
@reports
def virtual_gpu(
    outcome: Outcome,
    command: tuple[str, ...],
    arch: tuple[str, ...] | None,
    rocm: str | None,
    python: str | None,
    offline: bool | None,
) -> None:
    """Test whether a program starts on a GPU that you do not have.

    The program sees one virtual GPU for each target. Kernels do not run, so nothing is computed.
    The ROCm runtime is selected as for `hipbuild run`. hipbuild exits with the program's exit code.
    """
    from hipbuild.tools.run.virtual_gpu import run_on_virtual_gpus

    settings = option.load_settings(arch=arch, rocm=rocm, python=python, offline=offline)
    outcome.status = run_on_virtual_gpus(
        command, settings, python_flag=python, to_stderr=outcome.as_json
    )
    outcome.document["status"] = outcome.status
