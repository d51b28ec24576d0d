"""Run a build command: all output to the log, Ninja's count as progress, the first error kept."""

import re
import shlex
import shutil
from collections import deque
from collections.abc import Mapping, Sequence
from pathlib import Path

from hipbuild import events, process
from hipbuild.documents import parse_toml
from hipbuild.errors import BuildError
from hipbuild.redaction import redactor_for

_NINJA_STATUS = re.compile(r"\[(\d+)/(\d+)\] ")
_COLOUR = re.compile(r"\x1b\[[0-9;]*[A-Za-z]")
_ERROR = re.compile(
    r"^CMake Error"
    r"|^(?:(?!warning:|note:)[^|])*?(?:^|: )(?:fatal )?error:"
    r"|undefined reference to|\bld[.\w]*: (?!.*(?:warning:|in function))|: not found$"
    r"|^[\w.]*(?:Error|Exception): "
)
# Far quicker, and matches whatever that does.
_MAY_BE_ERROR = re.compile(r"CMake Error|undefined reference|:")
# What follows an error once its own explanation is over.
_SEQUEL = re.compile(r"\[\d+/\d+\] |ninja: |FAILED: |-- |\*\*\* |Traceback ")
_LINES_SHOWN = 12
_WIDEST_LINE = 400


class FirstError:
    """Keeps the cause of a failure out of any amount of output."""

    def __init__(self) -> None:
        self._error: list[str] = []
        self._complete = False
        self._tail: deque[str] = deque(maxlen=_LINES_SHOWN)

    def feed(self, line: str) -> None:
        if self._complete:
            return
        line = _COLOUR.sub("", line).rstrip()[:_WIDEST_LINE]
        if self._error:
            self._complete = bool(_SEQUEL.match(line)) or len(self._error) == _LINES_SHOWN
            self._error += [] if self._complete else [line]
        elif _MAY_BE_ERROR.search(line) and _ERROR.search(line):
            self._error.append(line)
        else:
            self._tail.append(line)

    @property
    def text(self) -> str:
        """The end of the output, where nothing in it looks like an error."""
        return "\n".join(self._error or self._tail)


def run_step(
    title: str,
    command: process.Command,
    *,
    cwd: Path,
    env: Mapping[str, str],
    log_file: Path,
    prefix: Sequence[str],
) -> None:
    if not shutil.which(command[0], path=env.get("PATH")):
        raise process.not_runnable(command[0], "it is not on PATH")
    first_error, redact = FirstError(), redactor_for(env)
    with events.task(title) as advance, log_file.open("a", encoding="utf-8", buffering=1) as log:

        def on_line(line: str) -> None:
            log.write(line := redact(line))
            first_error.feed(line)
            if status := _NINJA_STATUS.match(line):
                advance(int(status[1]), int(status[2]))

        log.write(f"\n$ {redact(shlex.join(map(str, command)))}\n")
        status = process.stream([*prefix, *command], cwd=cwd, env=env, on_line=on_line)
    if status:
        cure = _cure_for("Killed" if status in (-9, 137) else first_error.text)
        raise BuildError(
            "build-failed",
            f"{title} failed with exit status {status}",
            detail=first_error.text,
            hint=f"{cure}; the full log is {log_file}".removeprefix("; "),
        )


def _cure_for(error: str) -> str:
    table = parse_toml(Path(__file__).with_name("hints.toml").read_text(encoding="utf-8"))
    for hint in table["hint"]:
        if found := re.search(hint["pattern"], error):
            return str(found.expand(hint["cure"]))
    return ""
