"""The one place that starts other programs. Arguments never pass through a shell."""

import os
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
                child.communicate(timeout=0.2)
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
        assert child.stdout
        while line := child.stdout.readline(_LONGEST_LINE):
            on_line(line.decode(errors="replace"))
        return child.wait()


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
