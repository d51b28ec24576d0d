"""The one place that starts other programs. Arguments never pass through a shell."""

import os
import select
import signal
import subprocess
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hipbuild.errors import MissingError

Command = Sequence[str | Path]

_GRACE_SECONDS = 5
_POLL_SECONDS = 0.2
_LONGEST_LINE = 1 << 16


@dataclass(frozen=True)
class Result:
    status: int
    stdout: str
    stderr: str

    @property
    def ok(self) -> bool:
        return self.status == 0


def run(
    command: Command,
    *,
    cwd: Path | None = None,
    env: Mapping[str, str] | None = None,
    stdin: bytes = b"",
    while_waiting: Callable[[], None] | None = None,
) -> Result:
    """Run a program and collect its output. It keeps the terminal, to ask for a password."""
    pipe = subprocess.PIPE
    with _started(command, cwd=cwd, env=env, stdin=pipe, stderr=pipe, own_group=False) as child:
        while while_waiting and child.poll() is None:
            with suppress(subprocess.TimeoutExpired):
                child.communicate(timeout=_POLL_SECONDS)
            while_waiting()
        stdout, stderr = child.communicate(stdin or None)
    return Result(child.returncode, os.fsdecode(stdout), stderr.decode(errors="replace"))


def stream(
    command: Command, *, cwd: Path, env: Mapping[str, str], on_line: Callable[[str], None]
) -> int:
    """Run a program and hand over its output as it comes. Its children do not outlive it."""
    with _started(
        command,
        cwd=cwd,
        env=env,
        stdin=subprocess.DEVNULL,
        stderr=subprocess.STDOUT,
        own_group=True,
    ) as child:
        for line in _lines_until_exit(child):
            on_line(line.decode(errors="replace"))
        status = child.wait()
        with suppress(ProcessLookupError):
            os.killpg(child.pid, signal.SIGKILL)
        return status


def _lines_until_exit(child: "subprocess.Popen[bytes]") -> Iterator[bytes]:
    """Not until the end of the output: something left in the background may hold that open."""
    assert child.stdout
    pending = b""
    while True:
        ended = child.poll() is not None
        if select.select([child.stdout], [], [], 0 if ended else _POLL_SECONDS)[0]:
            if not (chunk := os.read(child.stdout.fileno(), _LONGEST_LINE)):
                break
            *lines, pending = (pending + chunk).split(b"\n")
            yield from (line + b"\n" for line in lines)
            if len(pending) >= _LONGEST_LINE:
                yield pending
                pending = b""
        elif ended:
            break
    if pending:
        yield pending


@contextmanager
def _started(
    command: Command, *, own_group: bool, **options: Any
) -> Iterator["subprocess.Popen[bytes]"]:
    try:
        child = subprocess.Popen(
            command, stdout=subprocess.PIPE, start_new_session=own_group, **options
        )
    except OSError as error:
        raise MissingError(
            "missing-program",
            f"cannot run {command[0]}: {error.strerror}",
            hint=f"install {Path(command[0]).name}, or put a working one on PATH",
        ) from error

    def send(signal_number: int) -> None:
        with suppress(ProcessLookupError):
            if own_group:
                os.killpg(child.pid, signal_number)
            else:
                child.send_signal(signal_number)

    with child:
        try:
            yield child
        except BaseException:
            # Ninja puts each compiler in a group of its own, and stops them only if asked nicely.
            send(signal.SIGTERM)
            with suppress(subprocess.TimeoutExpired):
                child.communicate(timeout=_GRACE_SECONDS)
            send(signal.SIGKILL)
            raise
