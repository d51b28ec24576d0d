"""How a check's program ended, and whether the machine explains that."""

import os
import re
import signal
from dataclasses import dataclass

from hipbuild.base.redaction import redactor_for
from hipbuild.checks.result import Check, Status

WIDEST_CAUSE = 500

_NOT_RUN = 77
_ENDING = 2000
# Its message may go on for several lines.
_RAISED = re.compile(r"^Traceback \(most recent call last\):\n(?: .*\n)+(.+)", re.MULTILINE)
# AMD's runtime prints this as it shuts down, after the program's own last words.
_AT_EXIT = re.compile(r"^Warning: Resource leak detected by .*", re.MULTILINE)
# Sent by the kernel when memory runs out, by a scheduler or a limit, or by a person.
_FROM_OUTSIDE = (
    *(signal.SIGKILL, signal.SIGTERM, signal.SIGINT, signal.SIGHUP),
    *(signal.SIGXCPU, signal.SIGXFSZ),
)
# Signs of the machine's faults, each with its cure. A program may survive a shortage, so those
# count only at the end of its output.
_SHORTAGES = {
    r"out ?of ?memory|memory_?error|bad_alloc|alloc_failed|cannot allocate": (
        "free some memory there, or ask for more"
    ),
    r"No space left|Disk quota exceeded": "make room on that disk",
    r"Read-only file system": "point HOME and TMPDIR to folders that can be written",
    r"Too many open files|can't start new thread|Resource temporarily unavailable": (
        "raise the limits there (ulimit -n, ulimit -u)"
    ),
}
# Triton and torch compile host code when they are first used.
_LACKS = {
    r"Failed to find C compiler": "install gcc there, or set CC",
    r"No working C\+\+ compiler found": "install g++ there, or set CXX",
    r"Ninja is required to load": "install ninja there",
    r"\b(Python|pyconfig)\.h(: No such file|' file not found)": (
        "install this Python's headers there (python3-dev, python3-devel)"
    ),
    r'/triton/(runtime|common)/build\.py", line \d+, in _build': (
        "Triton needs a C compiler that works: install gcc and the C library's headers, or set CC"
    ),
    r"HSA_NO_SCRATCH_RECLAIM=1 must be set": "update the GPU's firmware, or keep that variable set",
}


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
        elif self.exit_status < 0:
            ending = f"it crashed ({signal.strsignal(-self.exit_status)})"
        else:
            return err or out or f"exit status {self.exit_status}"
        return f"{ending}: {err or out}".removesuffix(": ")

    @property
    def cure_for_machine(self) -> str | None:
        """What to do, if it failed for a reason that lies with the machine."""
        if self.status != "failed":
            return None
        if self.exit_status is None:
            return "if the machine is slow or busy, raise the setting check-timeout"
        if -self.exit_status in _FROM_OUTSIDE:
            return "it was ended from outside: see to the limits on memory and time there"
        whole = f"{self.stdout}\n{self.stderr}"
        ending = f"{self.stdout[-_ENDING:]}\n{self.stderr[-_ENDING:]}"
        for signs, text in ((_LACKS, whole), (_SHORTAGES, ending)):
            for sign, cure in signs.items():
                if re.search(sign, text, re.IGNORECASE):
                    return cure
        return None

    def excused(self, name: str, target: str | None = None) -> Check | None:
        """Return `not-run` with the cure, if it failed by a fault of the machine."""
        if cure := self.cure_for_machine:
            return Check(name, "not-run", f"{self.detail}; {cure}", target, transient=True)
        return None


def cleaned_output(text: str) -> str:
    """Clean the output of a check's program, which sees all of the user's variables."""
    return redactor_for(os.environ)(text)


def _last_line(text: str) -> str:
    # Cleaned before it is cut, since a part of a secret would not be recognised.
    return cleaned_output(text.strip().rpartition("\n")[2]).strip()[:WIDEST_CAUSE]
