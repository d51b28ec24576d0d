"""One job on Slurm, as its folder and the queue show it."""

import re
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace

from hipbuild.base import events, files
from hipbuild.base.errors import BuildError, HipbuildError
from hipbuild.builder.executors.job_file import JobResult
from hipbuild.builder.executors.slurm import client
from hipbuild.builder.executors.slurm.client import JobStatus
from hipbuild.builder.executors.slurm.folder import JobFolder
from hipbuild.builder.report import BuildResult

# NFS may show a file only some time after another node has written it.
_SECONDS_FOR_A_RESULT = 60
# What Slurm writes into the log of a job that it ends. The lines start with its name or a time.
_STATES_IN_THE_LOG = {
    "OUT_OF_MEMORY": re.compile(r"error: .*(oom.kill event|[Ee]xceeded .*memory limit)"),
    "TIMEOUT": re.compile(r"error: .* JOB .* CANCELLED AT .* DUE TO TIME LIMIT"),
    "PREEMPTED": re.compile(r"error: .* JOB .* CANCELLED AT .* DUE TO PREEMPTION"),
    "NODE_FAIL": re.compile(r"error: .* JOB .* CANCELLED AT .* DUE TO NODE FAILURE"),
    "CANCELLED": re.compile(r"error: .* JOB .* CANCELLED AT "),
}
_CURES = {
    "timed out": "raise the setting slurm-time. What was compiled is in the cache",
    "out of memory": "raise the setting slurm-memory, or lower slurm-cpus",
}


@dataclass
class SlurmJob:
    """A job that was sent to Slurm, and what is known of it so far."""

    title: str
    folder: JobFolder
    status: JobStatus
    result: JobResult | None = None
    is_over: bool = False
    followers: list[Callable[[], None]] = field(default_factory=list)
    """What is to be called once it has succeeded."""
    _shown: int = 0
    _logged_states: set[str] = field(default_factory=set)
    _ended_at: float | None = None

    @property
    def has_succeeded(self) -> bool:
        """Whether it has left a result with no error."""
        return bool(self.result and not self.result.failures)

    @property
    def seems_ended(self) -> bool:
        """Whether its folder has a sign of its end, which only Slurm can confirm."""
        return bool(self.result or self._logged_states)

    @property
    def _ending(self) -> str:
        # Where a limit is enforced by a signal, Slurm reports only that the job has failed.
        is_starved = "OUT_OF_MEMORY" in self._logged_states and self.status.state != "COMPLETED"
        return "out of memory" if is_starved else self.status.ending or "lost"

    @property
    def errors(self) -> list[HipbuildError]:
        """The job's own errors, or one that says how Slurm ended it."""
        if self.result and self._ending in ("completed", "failed", "lost"):
            return self.result.errors
        code = "job-" + self._ending.partition(" with")[0].replace(" ", "-")
        message = f"{self.title}: Slurm job {self.status.id}: {self._ending}"
        cure = _CURES.get(self._ending, "run this again")
        error = BuildError(code, message, hint=f"{cure}; its log is {self.folder.log}")
        error.log = self.folder.log if self._shown else None
        return [error]

    def outcome(self) -> BuildResult:
        """Return what a job that was to build has come to."""
        ending = None if self._ending == "completed" else self._ending
        result = self.result or JobResult()
        return BuildResult(result.artifact, self.errors, ending, result.seconds)

    def read_folder(self) -> None:
        """Show the new lines of its log, and look for its result. This costs Slurm nothing."""
        if self.status.state == "PENDING" and not self._shown and files.content_of(self.folder.log):
            self._take(replace(self.status, state="RUNNING", reason=""))
        self._show_log()
        if self.has_succeeded:  # Since the look before this one, so it has had time to exit.
            self._take(replace(self.status, state="COMPLETED"))
            self.is_over = True
            return
        self.result = self.folder.result()
        if self._ended_at and not self.has_succeeded:
            is_late = time.monotonic() - self._ended_at > _SECONDS_FOR_A_RESULT
            if self.result or self.status.state != "COMPLETED" or is_late:
                self.close()

    def hear(self, status: JobStatus | None) -> None:
        """Take in what the queue says of it, or that the queue has forgotten it."""
        logged = next((state for state in _STATES_IN_THE_LOG if state in self._logged_states), None)
        forgotten = replace(self.status, state=logged or "GONE")
        self._take(status or client.accounted(self.status.id) or forgotten)
        if self.status.ending:
            self._ended_at = self._ended_at or time.monotonic()

    def close(self) -> None:
        """Stop following it. If it left no result, write one, so that a prune knows of its end."""
        self.is_over = True
        with suppress(OSError):
            if not self.folder.has(JobResult.FILE_NAME):
                result = JobResult()
                result.add_errors(self.errors)
                result.write(self.folder.path)

    def _take(self, status: JobStatus) -> None:
        if str(status) != str(self.status):
            events.note(f"{self.title}: job {status.id} {status}")
        self.status = status

    def _show_log(self) -> None:
        with suppress(FileNotFoundError), self.folder.log.open("rb") as log:
            log.seek(self._shown)
            for line in log:
                if line.endswith(b"\n"):
                    self._shown += len(line)
                    text = line.decode(errors="replace").rstrip()
                    signs = _STATES_IN_THE_LOG.items()
                    self._logged_states |= {state for state, sign in signs if sign.search(text)}
                    events.relay(text, prefix=f"[{self.status.id}] ")
