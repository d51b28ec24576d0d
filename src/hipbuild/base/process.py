"""Run subprocesses. No other module starts one, and arguments never pass through a shell."""

import errno
import math
import os
import select
import signal
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

from hipbuild.base import interruption
from hipbuild.base.errors import NO_SPACE, MissingError

Command = Sequence[str | Path]

_GRACE_SECONDS = 5
_POLL_SECONDS = 0.2
_MAX_LINE_BYTES = 1 << 16


@dataclass(frozen=True)
class ProcessResult:
    """The exit status and the output of a program."""

    status: int
    stdout: str
    stderr: str

    @property
    def ok(self) -> bool:
        """Whether the program succeeded."""
        return self.status == 0


def run(
    command: Command,
    *,
    cwd: Path | None = None,
    env: Mapping[str, str] | None = None,
    stdin: bytes = b"",
    while_waiting: Callable[[], None] | None = None,
    seconds: float = math.inf,
) -> ProcessResult:
    """Run a program and capture its output.

    The program keeps the controlling terminal, so it can prompt for a password. If it runs for
    longer than `seconds`, it is stopped and TimeoutError is raised.
    """
    with (
        _file_containing(stdin) as file,
        _spawn(
            command, cwd=cwd, env=env, stdin=file, stderr=subprocess.PIPE, own_group=False
        ) as child,
    ):
        stdout, stderr = _collect_output(child, seconds, while_waiting)
        interruption.check()  # The child may have exited because of the same Ctrl-C.
    result = ProcessResult(child.returncode, os.fsdecode(stdout), stderr.decode(errors="replace"))
    for (
        error_number
    ) in NO_SPACE:  # Report a full disk here, or callers would give misleading hints.
        if not result.ok and os.strerror(error_number) in result.stderr:
            message = f"{Path(command[0]).name} failed: {os.strerror(error_number)}"
            raise OSError(error_number, message)
    return result


@contextmanager
def _file_containing(content: bytes) -> Iterator[IO[bytes]]:
    """Yield a file for a child's input. Unlike a pipe, it needs no writer while the child runs."""
    if not content:
        with Path(os.devnull).open("rb") as empty:
            yield empty
        return
    with tempfile.TemporaryFile() as file:
        file.write(content)
        file.seek(0)
        yield file


def _collect_output(
    child: subprocess.Popen[bytes], seconds: float, while_waiting: Callable[[], None] | None
) -> tuple[bytes, bytes]:
    """Wait for a program to exit, and return its stdout and stderr.

    Raise TimeoutError after `seconds`. This polls, because Ctrl-C only wakes the main thread.
    """
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        has_exited = child.poll() is not None
        try:
            return child.communicate(timeout=_GRACE_SECONDS if has_exited else _POLL_SECONDS)
        except subprocess.TimeoutExpired as partial:
            if has_exited:  # A background process, such as a daemon, is keeping the pipes open.
                return partial.stdout or b"", partial.stderr or b""
        interruption.check()
        if while_waiting:
            while_waiting()
    raise TimeoutError


def stream(
    command: Command, *, cwd: Path, env: Mapping[str, str], on_line: Callable[[str], None]
) -> int:
    """Run a program, pass each line of its output to `on_line`, and return its exit status.

    Any processes that it leaves running are killed.
    """
    pipes = {"stdin": subprocess.DEVNULL, "stderr": subprocess.STDOUT}
    with _spawn(command, cwd=cwd, env=env, own_group=True, **pipes) as child:
        for line in filter(None, _lines_until_exit(child)):
            on_line(line.decode(errors="replace"))
        status = child.wait()
        with suppress(ProcessLookupError):
            os.killpg(child.pid, signal.SIGKILL)
        return _shell_status(status)


@contextmanager
def reading(command: Command) -> Iterator[IO[bytes]]:
    """Yield a program's stdout as a file, and stop the program when the block exits."""
    pipes = {"stdin": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with _spawn(command, own_group=True, **pipes) as child:
        assert child.stdout
        yield child.stdout
        _stop(child, own_group=True)


def attached(
    command: Command, *, cwd: Path, env: Mapping[str, str], to_stderr: bool = False
) -> int:
    """Run a program interactively, letting it handle Ctrl-C, and return its exit status."""
    previous_handler = signal.signal(signal.SIGINT, lambda *_: None)
    try:
        with _spawn(
            command, cwd=cwd, env=env, stdout=2 if to_stderr else None, own_group=False
        ) as child:
            status = child.wait()
    finally:
        signal.signal(signal.SIGINT, previous_handler)
    return _shell_status(status)


def _shell_status(status: int) -> int:
    return status if status >= 0 else 128 - status


class Conversation:
    """A running program with line-based input and output."""

    def __init__(self, child: subprocess.Popen[bytes]) -> None:
        self._child = child
        self._lines = _lines_until_exit(child)

    def send_line(self, line: str) -> None:
        """Send the program one line."""
        assert self._child.stdin
        with suppress(BrokenPipeError):  # The caller learns of the exit from `read_lines`.
            os.write(self._child.stdin.fileno(), f"{line}\n".encode())

    def read_lines(self, seconds: float | None) -> Iterator[str]:
        """Yield output lines until the program exits. Very long lines are split.

        Raise TimeoutError after `seconds`.
        """
        start = time.monotonic()
        for line in self._lines:
            if seconds is not None and time.monotonic() - start > seconds:
                raise TimeoutError
            if line:
                yield line.decode(errors="replace")

    def end(self) -> int | None:
        """Close the program's stdin. Return its exit status, or None if it keeps running."""
        assert self._child.stdin
        self._child.stdin.close()
        self._child.stdin = None
        with suppress(subprocess.TimeoutExpired):
            self._child.wait(_GRACE_SECONDS)
        return self._child.returncode


@contextmanager
def conversation(command: Command) -> Iterator[Conversation]:
    """Start a program for line-based communication, and stop it when the block exits."""
    pipes = {"stdin": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with _spawn(command, own_group=True, **pipes) as child:
        session = Conversation(child)
        yield session
        if child.stdin:
            session.end()
        if child.poll() is None:
            _stop(child, own_group=True)


def _lines_until_exit(child: subprocess.Popen[bytes]) -> Iterator[bytes]:
    """Yield a program's output lines, and `b""` periodically while there is no output.

    Reading stops when the program exits, since a background process may keep the pipe open.
    """
    assert child.stdout
    pending = b""
    while True:
        interruption.check()
        ended = child.poll() is not None
        if select.select([child.stdout], [], [], 0 if ended else _POLL_SECONDS)[0]:
            chunk = os.read(child.stdout.fileno(), _MAX_LINE_BYTES)
            if not chunk:
                break
            *lines, pending = (pending + chunk).split(b"\n")
            yield from (line + b"\n" for line in lines)
            if len(pending) >= _MAX_LINE_BYTES:
                yield pending
                pending = b""
        elif ended:
            break
        else:
            yield b""
    if pending:
        yield pending


def not_runnable(program: str | Path, reason: str | None) -> MissingError:
    """Return the error for a program that cannot be started."""
    return MissingError(
        "missing-program",
        f"failed to run {program}: {reason}",
        hint=f"install {Path(program).name}, or add a working copy to PATH",
    )


def start_error(program: str | Path, error: OSError) -> MissingError:
    """Return the error for a failed `exec` of `program`, with a hint that matches the cause."""
    failure = not_runnable(program, error.strerror)
    if error.errno == errno.ENOEXEC:
        failure.hint = (
            "if it is a script, add a `#!` line such as `#!/bin/sh` or `#!/usr/bin/env python3`; "
            "if it is a binary, check that it was built for this system"
        )
    elif error.errno == errno.ENOENT and _is_path_of_file(error.filename):
        failure.hint = (
            "the file exists, so check that the interpreter in its `#!` line is installed, "
            "and that it has Unix line endings; for a binary, check its dynamic loader"
        )
    return failure


def _is_path_of_file(name: str | Path | None) -> bool:
    return name is not None and os.sep in str(name) and Path(name).is_file()


@contextmanager
def _spawn(
    command: Command, *, own_group: bool, **options: Any
) -> Iterator[subprocess.Popen[bytes]]:
    options.setdefault("stdout", subprocess.PIPE)
    try:
        child = subprocess.Popen(command, start_new_session=own_group, **options)
    except OSError as error:
        raise start_error(command[0], error) from error

    with child:
        try:
            yield child
        except BaseException:
            _stop(child, own_group=own_group)
            raise


def _stop(child: subprocess.Popen[bytes], *, own_group: bool) -> None:
    def send(signal_number: int) -> None:
        with suppress(ProcessLookupError):
            if own_group:
                os.killpg(child.pid, signal_number)
            else:
                child.send_signal(signal_number)

    # Ninja runs each compiler in its own process group. It stops them on SIGTERM, not on SIGKILL.
    send(signal.SIGTERM)
    with suppress(subprocess.TimeoutExpired):
        child.communicate(timeout=_GRACE_SECONDS)
    send(signal.SIGKILL)
