"""Track the state of one Slurm job, using its directory and the queue."""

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
from hipbuild.builder.executors.slurm.directory import JobDirectory
from hipbuild.builder.report import BuildResult

# NFS may show a file only some time after another node has written it.
_RESULT_TIMEOUT_SECONDS = 60
# The messages that Slurm logs when it kills a job. They start with a program name or a timestamp.
_STATES_IN_THE_LOG = {
    "OUT_OF_MEMORY": re.compile(r"error: .*(oom.kill event|[Ee]xceeded .*memory limit)"),
    "TIMEOUT": re.compile(r"error: .* JOB .* CANCELLED AT .* DUE TO TIME LIMIT"),
    "PREEMPTED": re.compile(r"error: .* JOB .* CANCELLED AT .* DUE TO PREEMPTION"),
    "NODE_FAIL": re.compile(r"error: .* JOB .* CANCELLED AT .* DUE TO NODE FAILURE"),
    "CANCELLED": re.compile(r"error: .* JOB .* CANCELLED AT "),
}
_HINTS = {
    "timed out": "increase the slurm-time setting (files that were already compiled are cached)",
    "out of memory": "increase the slurm-memory setting, or reduce slurm-cpus",
}


@dataclass
class SlurmJob:
    """A submitted job, and its last known state."""

    title: str
    directory: JobDirectory
    status: JobStatus
    result: JobResult | None = None
    is_over: bool = False
    on_success: list[Callable[[], None]] = field(default_factory=list)
    """Callbacks to run once the job has succeeded."""
    _log_offset: int = 0
    _logged_states: set[str] = field(default_factory=set)
    _ended_at: float | None = None

    @property
    def has_succeeded(self) -> bool:
        """Whether the job has written a result without errors."""
        return bool(self.result and not self.result.failures)

    @property
    def seems_ended(self) -> bool:
        """Whether the job's log or result file suggests that it has ended, before Slurm says so."""
        return bool(self.result or self._logged_states)

    @property
    def _ending(self) -> str:
        # If a limit is enforced by a signal, Slurm reports only that the job has failed.
        if "OUT_OF_MEMORY" in self._logged_states and self.status.state != "COMPLETED":
            return "out of memory"
        return self.status.ending or "lost"

    @property
    def errors(self) -> list[HipbuildError]:
        """The errors that the job reported, or an error saying why Slurm ended the job."""
        if self.result and self._ending in ("completed", "failed", "lost"):
            return self.result.errors
        code = "job-" + self._ending.partition(" with")[0].replace(" ", "-")
        message = f"{self.title}: Slurm job {self.status.id}: {self._ending}"
        fix = _HINTS.get(self._ending, "try again")
        error = BuildError(code, message, hint=f"{fix}; the job's log is {self.directory.log}")
        error.log = self.directory.log if self._log_offset else None
        return [error]

    def outcome(self) -> BuildResult:
        """Return the result of a build job."""
        ending = None if self._ending == "completed" else self._ending
        result = self.result or JobResult()
        return BuildResult(result.artifact, self.errors, ending, result.seconds)

    def poll_directory(self) -> None:
        """Print new lines from the log, and check for a result, without contacting Slurm."""
        seems_pending = self.status.state == "PENDING" and not self._log_offset
        if seems_pending and files.content_of(self.directory.log):
            self._set_status(replace(self.status, state="RUNNING", reason=""))
        self._show_log()
        if self.has_succeeded:
            # The previous poll found the result, so the job has had time to exit.
            self._set_status(replace(self.status, state="COMPLETED"))
            self.is_over = True
            return
        self.result = self.directory.result()
        if self._ended_at and not self.has_succeeded:
            is_late = time.monotonic() - self._ended_at > _RESULT_TIMEOUT_SECONDS
            if self.result or self.status.state != "COMPLETED" or is_late:
                self.close()

    def update_from_queue(self, status: JobStatus | None) -> None:
        """Update the status from squeue. `status` is None if the job has left the queue."""
        logged = next((state for state in _STATES_IN_THE_LOG if state in self._logged_states), None)
        forgotten = replace(self.status, state=logged or "GONE")
        self._set_status(status or client.accounted(self.status.id) or forgotten)
        if self.status.ending:
            self._ended_at = self._ended_at or time.monotonic()

    def close(self) -> None:
        """Stop monitoring the job.

        If the job wrote no result file, this writes one, so that `cache prune` sees that it ended.
        """
        self.is_over = True
        with suppress(OSError):
            if not self.directory.has(JobResult.FILE_NAME):
                result = JobResult()
                result.add_errors(self.errors)
                result.write(self.directory.path)

    def _set_status(self, status: JobStatus) -> None:
        if str(status) != str(self.status):
            events.note(f"{self.title}: job {status.id} {status}")
        self.status = status

    def _show_log(self) -> None:
        with suppress(FileNotFoundError), self.directory.log.open("rb") as log:
            log.seek(self._log_offset)
            for line in log:
                if line.endswith(b"\n"):
                    self._log_offset += len(line)
                    text = line.decode(errors="replace").rstrip()
                    patterns = _STATES_IN_THE_LOG.items()
                    self._logged_states |= {
                        state for state, pattern in patterns if pattern.search(text)
                    }
                    events.relay(text, prefix=f"[{self.status.id}] ")
