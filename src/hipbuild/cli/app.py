"""The entry point, and the one place that turns a failure into a message and an exit code."""

import gc
import io
import os
import signal
import sys
from collections.abc import Sequence
from itertools import takewhile
from pathlib import Path
from typing import NoReturn

import click

from hipbuild.base import events
from hipbuild.base.errors import HipbuildError, InputError, MissingError, as_hipbuild_error
from hipbuild.base.interruption import HangUp
from hipbuild.cli.build import binary, build, fetch, wheel, work
from hipbuild.cli.cache import cache
from hipbuild.cli.diagnose import doctor
from hipbuild.cli.display import display
from hipbuild.cli.explain import explain
from hipbuild.cli.index import index
from hipbuild.cli.inspect import inspect
from hipbuild.cli.install import install
from hipbuild.cli.outcome import Outcome
from hipbuild.cli.recipe import recipe, shell
from hipbuild.cli.run import run_command, virtual_gpu
from hipbuild.cli.toolchain import toolchain
from hipbuild.cli.use import use
from hipbuild.cli.verify import probe, verify
from hipbuild.version import __version__


class _InterruptError(HipbuildError):
    exit_code = 130


@click.group(
    commands=[
        wheel,
        binary,
        build,
        fetch,
        work,
        use,
        install,
        run_command,
        inspect,
        verify,
        probe,
        virtual_gpu,
        doctor,
        explain,
        recipe,
        shell,
        toolchain,
        index,
        cache,
    ],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    epilog="Example: hipbuild wheel bitsandbytes --arch gfx90a",
)
@click.option("--json", is_flag=True, hidden=True, expose_value=False)
@click.version_option(__version__, prog_name="hipbuild")
def app() -> None:
    """Build HIP wheels and programs for your AMD GPU, and prove that they hold code for it."""


def _hang_up(_number: int, _frame: object) -> None:
    raise HangUp


def start() -> NoReturn:
    """Set up this process for a command, run it, and exit."""
    # Builds run in a session of their own, so they must be stopped from here.
    handlers = {signal.SIGTERM: signal.default_int_handler, signal.SIGHUP: _hang_up}
    for number, handler in handlers.items():
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, handler)
    if hasattr(sys, "set_int_max_str_digits"):  # An absurd number is then refused as any wrong one.
        sys.set_int_max_str_digits(0)
    # Most of a short run is imports, which leave nothing to collect, on the way or at the end.
    gc.set_threshold(100_000)
    streams = [each for each in (sys.stdout, sys.stderr) if isinstance(each, io.TextIOWrapper)]
    for stream in streams:
        stream.reconfigure(errors="backslashreplace")
    status = run(sys.argv[1:])
    for stream in streams:
        try:
            stream.flush()
        except OSError:  # Else Python would try again at exit, and change the status.
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
    gc.freeze()
    sys.exit(status)


def _check_current_folder() -> None:
    try:
        Path.cwd()
    except FileNotFoundError as error:
        hint = 'change to another; if it has been made again, `cd "$PWD"` will do'
        raise MissingError("file-system", "the current folder is gone", hint=hint) from error


def run(arguments: Sequence[str]) -> int:
    """Run one command, show its outcome, and return its exit code."""
    # Read here, not by click: a usage error must come out as JSON too.
    outcome = Outcome(as_json="--json" in takewhile(lambda word: word != "--", arguments))
    try:
        _check_current_folder()
        with display() as listener, events.listening(listener):
            early_status = app.main(arguments, "hipbuild", standalone_mode=False, obj=outcome)
        if early_status is not None:  # --help and --version have said it all.
            outcome.as_json = False
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
        return error.exit_code
    except click.UsageError as error:
        command = error.ctx.command_path if error.ctx else "hipbuild"
        hint = f"see `{command} --help`"
        outcome.errors.append(InputError("bad-usage", error.format_message(), hint=hint))
    except (HipbuildError, OSError) as error:
        outcome.errors.append(as_hipbuild_error(error))
    except (click.Abort, KeyboardInterrupt):
        hint = "run it again to go on: downloads resume, and finished builds are kept"
        outcome.errors.append(_InterruptError("interrupted", "interrupted", hint=hint))
    outcome.show(colour=False if os.environ.get("NO_COLOR") else None)
    return max((error.exit_code for error in outcome.errors), default=outcome.status)
