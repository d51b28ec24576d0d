"""Run the checks' programs on this machine, or on a GPU node through the `runner` command.

A helper process, the agent (remote/agent.py), starts each program and returns its output.
"""

import json
import shlex
import shutil
import tempfile
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from pathlib import Path
from typing import TypeVar

import msgspec

from hipbuild.base import events, process
from hipbuild.base.errors import MissingError
from hipbuild.checks.process_result import MAX_CAUSE_LENGTH, CheckProcessResult, cleaned_output
from hipbuild.rocm.runtime.model import Runtime

Message = TypeVar("Message", bound="_Numbered")

COMGR_CACHE_SWITCH = "AMD_COMGR_CACHE"

_MARKER = "hipbuild-agent:"
_GRACE_SECONDS = 30


class LostMachineError(MissingError):
    """The helper process that runs the checks' programs failed to start or stopped responding."""

    def __init__(self, message: str) -> None:
        hint = (
            "check that the runner forwards standard input, and can access the cache and --python"
        )
        super().__init__("lost-machine", cleaned_output(message), hint=hint)


class _Numbered(msgspec.Struct):
    number: int


class _Greeting(_Numbered):
    machine: str
    variables: dict[str, str]
    gpu_access_denied: bool


class _Reply(_Numbered):
    status: int | None
    stdout: str
    stderr: str


class Machine:
    """A connection to the machine, local or remote, on which the checks run their programs."""

    def __init__(
        self, agent: process.Conversation, title: str, python: Path, directory: Path, seconds: int
    ) -> None:
        self.python = python
        self.directory = directory
        self._agent = agent
        self._title = title
        self._seconds = seconds
        self._number = 0
        self._recent_output: deque[str] = deque(maxlen=3)
        greeting = self._receive(_Greeting, seconds=None)
        self.name = greeting.machine
        self.variables = greeting.variables
        self.gpu_access_denied = greeting.gpu_access_denied

    def script(self, name: str) -> list[str | Path]:
        """Return the command that runs the script `name` from `checks/remote/` on the machine."""
        return [self.python, self.directory / "remote" / name]

    def new_directory(self) -> Path:
        """Create an empty directory that is visible both locally and on the machine."""
        return Path(tempfile.mkdtemp(dir=self.directory))

    def python_path(self, first: Path) -> dict[str, str]:
        """Return variables that put `first` at the front of PYTHONPATH and disable .pyc files."""
        path = filter(None, (str(first), self.variables.get("PYTHONPATH")))
        return {"PYTHONPATH": ":".join(path), "PYTHONDONTWRITEBYTECODE": "1"}

    def run(
        self,
        command: process.Command,
        variables: Mapping[str, str | None] | None = None,
        *,
        under: Runtime | None = None,
        needed: Sequence[str] = (),
        cwd: Path | None = None,
    ) -> CheckProcessResult:
        """Run a program on the machine, with the time limit of a check.

        `under` is the ROCm runtime to use, and `needed` lists the libraries to load from it.
        `variables` are added to the environment, and a value of None unsets a variable.
        """
        loader, for_runtime = under.launch(self.variables, needed) if under else ([], {})
        # HIP caches decompressed code. The user's cache could return code from another build.
        comgr_cache = {"AMD_COMGR_CACHE_DIR": str(self.directory / "comgr")}
        self._number += 1
        request = {
            "number": self._number,
            "command": [str(argument) for argument in (*loader, *command)],
            "variables": {**comgr_cache, **for_runtime, **(variables or {})},
            "folder": str(cwd or self.directory),
            "seconds": self._seconds,
        }
        self._agent.send_line(json.dumps(request))
        reply = self._receive(_Reply, seconds=self._seconds + _GRACE_SECONDS)
        return CheckProcessResult(reply.status, reply.stdout, reply.stderr, self._seconds)

    def _receive(self, message_type: type[Message], *, seconds: int | None) -> Message:
        # A runner may prefix lines, print its own, or start several agents that all reply.
        line = ""
        try:
            for piece in self._agent.read_lines(seconds):
                line += piece
                if not line.endswith("\n"):
                    continue
                text, marker, message = line.partition(_MARKER)
                line = ""
                if marker:
                    with suppress(ValueError, msgspec.ValidationError):
                        reply = msgspec.convert(json.loads(message), message_type)
                        if reply.number == self._number:
                            return reply
                elif text.strip():
                    self._recent_output.append(cleaned_output(text.strip())[:MAX_CAUSE_LENGTH])
                    if not self._number:
                        events.note(text.strip())
        except TimeoutError:
            raise LostMachineError(f"{self._title} stopped responding") from None
        unfinished = cleaned_output(line.strip())[:MAX_CAUSE_LENGTH]
        output = "; ".join(filter(None, (*self._recent_output, unfinished)))
        error = f"{self._title} exited early with status {self._agent.end()}: {output}"
        raise LostMachineError(error.removesuffix(": "))


@contextmanager
def connect(
    python: Path, temp_dir: Path, *, seconds: int, runner: Sequence[str] = ()
) -> Iterator[Machine]:
    """Yield a `Machine` that runs programs locally, or through the command prefix `runner`.

    `python` runs the helper process on that machine, and `seconds` is each program's time limit.
    """
    directory = Path(tempfile.mkdtemp(dir=temp_dir))
    # Copy the scripts, because a node may have access to the cache but not to hipbuild.
    shutil.copytree(Path(__file__).with_name("remote"), directory / "remote")
    title = f"the runner `{shlex.join(runner)}`" if runner else str(python)
    with ExitStack() as stack:
        try:
            command = [*runner, str(python), str(directory / "remote/agent.py")]
            agent = stack.enter_context(process.conversation(command))
        except MissingError as error:
            raise LostMachineError(error.message) from error
        with events.task(f"waiting for {title}") if runner else nullcontext():
            machine = Machine(agent, title, python, directory, seconds)
        yield machine
