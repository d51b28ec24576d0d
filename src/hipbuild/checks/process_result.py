"""Interpret the exit status and output of a check's program."""

import os
import re
import signal
from dataclasses import dataclass

from hipbuild.base.redaction import redactor_for
from hipbuild.checks.result import Check, Status

MAX_CAUSE_LENGTH = 500

_NOT_RUN = 77
# Captures the first line of the exception, whose message may span several.
_EXCEPTION = re.compile(r"^Traceback \(most recent call last\):\n(?: .*\n)+(.+)", re.MULTILINE)
# AMD's runtime prints this at shutdown, after the program's own error message.
_AT_EXIT = re.compile(r"^Warning: Resource leak detected by .*", re.MULTILINE)
# Sent by the OOM killer, a scheduler, a resource limit or the user.
_EXTERNAL_SIGNALS = (
    *(signal.SIGKILL, signal.SIGTERM, signal.SIGINT, signal.SIGHUP),
    *(signal.SIGXCPU, signal.SIGXFSZ),
)
_KILLED_HINT = "; the process was killed externally, so check memory and time limits"


@dataclass(frozen=True)
class CheckProcessResult:
    """The outcome of a program that a check ran. Exit status 0 is `passed`, and 77 is `not-run`."""

    exit_status: int | None
    """The exit status, which is negative for a signal, or None if the program timed out."""
    stdout: str
    stderr: str
    seconds: int
    wanted_a_gpu: bool = False
    """True if HIP's log shows that the program found no GPU, or none that it has code for."""

    @property
    def status(self) -> Status:
        """`passed` for exit status 0, `not-run` for 77, and `failed` for anything else."""
        if self.exit_status == _NOT_RUN:
            return "not-run"
        return "passed" if self.exit_status == 0 else "failed"

    @property
    def was_interrupted(self) -> bool:
        """Whether the program timed out or was killed externally."""
        return self.exit_status is None or -self.exit_status in _EXTERNAL_SIGNALS

    @property
    def detail(self) -> str:
        """A one-line summary of the result, with secrets redacted."""
        out = _last_line(self.stdout)
        err = _last_line(_AT_EXIT.sub("", self.stderr))
        exceptions = _EXCEPTION.findall(self.stderr)
        if self.exit_status == 1 and exceptions:
            err = _last_line(exceptions[-1])
        if self.status != "failed":
            return out or err or f"exit status {self.exit_status}"
        if self.exit_status is None:
            ending = f"timed out after {self.seconds} s"
            hint = "; if the machine is slow or busy, increase the check-timeout setting"
        elif self.exit_status < 0:
            ending = f"crashed ({signal.strsignal(-self.exit_status)})"
            hint = _KILLED_HINT if self.was_interrupted else ""
        else:
            return err or out or f"exit status {self.exit_status}"
        return f"{ending}: {err or out}".removesuffix(": ") + hint

    def not_run_if_interrupted(self, name: str) -> Check | None:
        """Return `not-run` for the check `name` if the program timed out or was killed, or None."""
        return Check(name, "not-run", self.detail, transient=True) if self.was_interrupted else None


def cleaned_output(text: str) -> str:
    """Redact secrets from a program's output. Checks inherit the user's whole environment."""
    return redactor_for(os.environ)(text)


def _last_line(text: str) -> str:
    # Redact before truncating, because part of a secret would not be recognized.
    return cleaned_output(text.strip().rpartition("\n")[2]).strip()[:MAX_CAUSE_LENGTH]
