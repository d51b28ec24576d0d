"""The machine that runs a check's programs: this one, or the one behind a runner."""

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
from hipbuild.checks.ran import WIDEST_CAUSE, Ran, cleaned_output
from hipbuild.rocm.runtime.model import Runtime

Message = TypeVar("Message", bound="_Numbered")

COMGR_CACHE_SWITCH = "AMD_COMGR_CACHE"

_MARK = "hipbuild-agent:"
_SPARE_SECONDS = 30


class LostMachineError(MissingError):
    """The agent on a machine could not be started, or stopped answering."""

    def __init__(self, message: str) -> None:
        hint = "see that the runner passes standard input on, and reaches the cache and --python"
        super().__init__("lost-machine", cleaned_output(message), hint=hint)


class _Numbered(msgspec.Struct):
    number: int


class _Greeting(_Numbered):
    machine: str
    variables: dict[str, str]
    gpu_is_barred: bool


class _Reply(_Numbered):
    status: int | None
    stdout: str
    stderr: str


class Machine:
    """Runs programs through the agent on one machine."""

    def __init__(
        self, talk: process.Conversation, title: str, python: Path, folder: Path, seconds: int
    ) -> None:
        self.python, self.folder = python, folder
        self._talk, self._title, self._seconds = talk, title, seconds
        self._number = 0
        self._chatter: deque[str] = deque(maxlen=3)
        greeting = self._hear(_Greeting, seconds=None)
        self.name, self.variables = greeting.machine, greeting.variables
        self.gpu_is_barred = greeting.gpu_is_barred

    def script(self, name: str) -> list[str | Path]:
        """Return the command that runs one of the scripts in `remote/`."""
        return [self.python, self.folder / "remote" / name]

    def new_folder(self) -> Path:
        """Make an empty folder that both machines see."""
        return Path(tempfile.mkdtemp(dir=self.folder))

    def python_path(self, first: Path) -> dict[str, str]:
        """Return the variables with which Python imports from `first`, and writes nothing there."""
        path = filter(None, (str(first), self.variables.get("PYTHONPATH")))
        return {"PYTHONPATH": ":".join(path), "PYTHONDONTWRITEBYTECODE": "1"}

    def run(
        self,
        command: process.Command,
        variables: Mapping[str, str | None] | None = None,
        *,
        under: Runtime | None = None,
        needed: Sequence[str] = (),
        folder: Path | None = None,
    ) -> Ran:
        """Run a program there, with the `needed` libraries of the runtime that it is `under`.

        A variable that is None is taken away.
        """
        loader, for_runtime = under.launch(self.variables, needed) if under else ([], {})
        # HIP caches unpacked code. In the user's cache, a check could get another build's.
        own_cache = {"AMD_COMGR_CACHE_DIR": str(self.folder / "comgr")}
        self._number += 1
        request = {
            "number": self._number,
            "command": [str(word) for word in (*loader, *command)],
            "variables": {**own_cache, **for_runtime, **(variables or {})},
            "folder": str(folder or self.folder),
            "seconds": self._seconds,
        }
        self._talk.say(json.dumps(request))
        reply = self._hear(_Reply, seconds=self._seconds + _SPARE_SECONDS)
        return Ran(reply.status, reply.stdout, reply.stderr, self._seconds)

    def _hear(self, kind: type[Message], *, seconds: int | None) -> Message:
        # A runner may label the lines, add its own, or start several agents that all answer.
        line = ""
        try:
            for piece in self._talk.hear(seconds):
                line += piece
                if not line.endswith("\n"):
                    continue
                text, mark, message = line.partition(_MARK)
                line = ""
                if mark:
                    with suppress(ValueError, msgspec.ValidationError):
                        answer = msgspec.convert(json.loads(message), kind)
                        if answer.number == self._number:
                            return answer
                elif text.strip():
                    self._chatter.append(cleaned_output(text.strip())[:WIDEST_CAUSE])
                    if not self._number:
                        events.note(text.strip())
        except TimeoutError:
            raise LostMachineError(f"{self._title} stopped answering") from None
        unfinished = cleaned_output(line.strip())[:WIDEST_CAUSE]
        said = "; ".join(filter(None, (*self._chatter, unfinished)))
        ending = f"{self._title} ended early, with status {self._talk.end()}: {said}"
        raise LostMachineError(ending.removesuffix(": "))


@contextmanager
def connect(
    python: Path, scratch: Path, *, seconds: int, runner: Sequence[str] = ()
) -> Iterator[Machine]:
    """Start the agent, here or behind `runner`, and yield its machine."""
    folder = Path(tempfile.mkdtemp(dir=scratch))
    # A node may see the cache, and not hipbuild itself.
    shutil.copytree(Path(__file__).with_name("remote"), folder / "remote")
    title = f"the runner `{shlex.join(runner)}`" if runner else str(python)
    with ExitStack() as stack:
        try:
            command = [*runner, str(python), str(folder / "remote/agent.py")]
            talk = stack.enter_context(process.conversation(command))
        except MissingError as error:
            raise LostMachineError(error.message) from error
        with events.task(f"waiting for {title}") if runner else nullcontext():
            machine = Machine(talk, title, python, folder, seconds)
        yield machine
