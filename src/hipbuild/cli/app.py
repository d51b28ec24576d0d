"""The `hipbuild` command. Only this module turns exceptions into messages and exit codes."""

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
from hipbuild.cli.display import display
from hipbuild.cli.doctor import doctor
from hipbuild.cli.explain import explain
from hipbuild.cli.help import SectionedGroup
from hipbuild.cli.index import index
from hipbuild.cli.inspect import inspect
from hipbuild.cli.install import install
from hipbuild.cli.outcome import Outcome, verbose_option
from hipbuild.cli.recipe import recipe, shell
from hipbuild.cli.run import run_command, virtual_gpu
from hipbuild.cli.toolchain import toolchain
from hipbuild.cli.use import use
from hipbuild.cli.verify import probe, verify
from hipbuild.version import __version__


class _InterruptError(HipbuildError):
    exit_code = 130


@click.group(
    cls=SectionedGroup,
    sections={
        "Build": [wheel, binary, build, fetch, work],
        "Install and run": [use, install, run_command],
        "Check": [inspect, verify, probe, virtual_gpu],
        "Troubleshoot": [doctor, explain, shell],
        "Manage": [recipe, index, toolchain, cache],
    },
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    epilog="Example: hipbuild wheel bitsandbytes --arch gfx90a",
)
@verbose_option
@click.option("--json", is_flag=True, hidden=True, expose_value=False)
@click.version_option(__version__, prog_name="hipbuild")
def app() -> None:
    """Build and verify HIP wheels and programs for AMD GPUs."""


def _hang_up(_number: int, _frame: object) -> None:
    raise HangUp


def start() -> NoReturn:
    """Set up signal handlers and streams, run the command in `sys.argv`, and exit."""
    # Builds run in their own session and do not get these signals, so hipbuild must stop them.
    handlers = {signal.SIGTERM: signal.default_int_handler, signal.SIGHUP: _hang_up}
    for number, handler in handlers.items():
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, handler)
    # Without the limit, a huge number in the input gets a normal error instead of a ValueError.
    if hasattr(sys, "set_int_max_str_digits"):
        sys.set_int_max_str_digits(0)
    # A short run is mostly imports, which create no garbage. Collect rarely, and not at exit.
    gc.set_threshold(100_000)
    streams = [s for s in (sys.stdout, sys.stderr) if isinstance(s, io.TextIOWrapper)]
    for stream in streams:
        stream.reconfigure(errors="backslashreplace")
    status = run(sys.argv[1:])
    for stream in streams:
        try:
            stream.flush()
        except OSError:  # Python would flush again at exit, fail, and change the exit code.
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
    gc.freeze()
    sys.exit(status)


def _check_current_directory() -> None:
    try:
        Path.cwd()
    except FileNotFoundError as error:
        hint = 'change to another directory, or run `cd "$PWD"` if it has been recreated'
        message = "the current directory no longer exists"
        raise MissingError("file-system", message, hint=hint) from error


def run(arguments: Sequence[str]) -> int:
    """Run the command line `arguments`, print its results and errors, and return its exit code."""
    # Look for --json before click parses anything, so that usage errors are JSON too.
    outcome = Outcome(as_json="--json" in takewhile(lambda arg: arg != "--", arguments))
    try:
        _check_current_directory()
        with display(outcome) as listener, events.listening(listener):
            early_status = app.main(arguments, "hipbuild", standalone_mode=False, obj=outcome)
        if early_status is not None:  # --help or --version has already printed its text.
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
        hint = "run the command again to continue; downloads resume, and finished builds are kept"
        outcome.errors.append(_InterruptError("interrupted", "interrupted", hint=hint))
    outcome.show()
    return max((error.exit_code for error in outcome.errors), default=outcome.status)
