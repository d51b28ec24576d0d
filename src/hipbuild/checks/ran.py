"""How a check's program ended."""

import os
import re
import signal
from dataclasses import dataclass

from hipbuild.base.redaction import redactor_for
from hipbuild.checks.result import Check, Status

WIDEST_CAUSE = 500

_NOT_RUN = 77
# Its message may go on for several lines.
_RAISED = re.compile(r"^Traceback \(most recent call last\):\n(?: .*\n)+(.+)", re.MULTILINE)
# AMD's runtime prints this as it shuts down, after the program's own last words.
_AT_EXIT = re.compile(r"^Warning: Resource leak detected by .*", re.MULTILINE)
# Sent by the kernel when memory runs out, by a scheduler or a limit, or by a person.
_FROM_OUTSIDE = (
    *(signal.SIGKILL, signal.SIGTERM, signal.SIGINT, signal.SIGHUP),
    *(signal.SIGXCPU, signal.SIGXFSZ),
)
_KILLED_HINT = "; it was ended from outside, so check the limits on memory and time"


@dataclass(frozen=True)
class Ran:
    """How a program ended. It exits with 0 for passed and 77 for not-run."""

    exit_status: int | None
    """None if its time ran out."""
    stdout: str
    stderr: str
    seconds: int
    wanted_a_gpu: bool = False
    """HIP has told it that there is no GPU, or none that it has code for."""

    @property
    def status(self) -> Status:
        """What the exit status says, whoever is at fault."""
        if self.exit_status == _NOT_RUN:
            return "not-run"
        return "passed" if self.exit_status == 0 else "failed"

    @property
    def was_interrupted(self) -> bool:
        """Whether it ran out of time, or was killed from outside."""
        return self.exit_status is None or -self.exit_status in _FROM_OUTSIDE

    @property
    def detail(self) -> str:
        """One line on how it ended, with no secret in it."""
        out, err = _last_line(self.stdout), _last_line(_AT_EXIT.sub("", self.stderr))
        raised = _RAISED.findall(self.stderr)
        if self.exit_status == 1 and raised:
            err = _last_line(raised[-1])
        if self.status != "failed":
            return out or err or f"exit status {self.exit_status}"
        if self.exit_status is None:
            ending = f"it hung, and was stopped after {self.seconds} s"
            hint = "; if the machine is slow or busy, raise the setting check-timeout"
        elif self.exit_status < 0:
            ending = f"it crashed ({signal.strsignal(-self.exit_status)})"
            hint = _KILLED_HINT if self.was_interrupted else ""
        else:
            return err or out or f"exit status {self.exit_status}"
        return f"{ending}: {err or out}".removesuffix(": ") + hint

    def not_run_if_interrupted(self, name: str) -> Check | None:
        """Return a `not-run` result if the program was stopped before it could finish."""
        return Check(name, "not-run", self.detail, transient=True) if self.was_interrupted else None


def cleaned_output(text: str) -> str:
    """Clean the output of a check's program, which sees all of the user's variables."""
    return redactor_for(os.environ)(text)


def _last_line(text: str) -> str:
    # Cleaned before it is cut, since a part of a secret would not be recognised.
    return cleaned_output(text.strip().rpartition("\n")[2]).strip()[:WIDEST_CAUSE]
