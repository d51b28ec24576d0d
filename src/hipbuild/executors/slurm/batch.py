"""Submit each job file to Slurm once, and follow them all to their ends."""

import re
import shutil
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

from hipbuild.base import events, files
from hipbuild.base.errors import BuildError, HipbuildError, MissingError
from hipbuild.base.interruption import HangUp
from hipbuild.executors.job_file import JobFile, JobResult
from hipbuild.executors.slurm import client
from hipbuild.executors.slurm.client import JobStatus
from hipbuild.pipeline.report import BuildResult

_LOG = "log"
_QUICKEST_POLL, _SLOWEST_POLL = 0.5, 10
# NFS may show a file only some time after another node has written it.
_SECONDS_FOR_A_RESULT = 60
_SECONDS_FOR_SLURM = 600
_OUT_OF_MEMORY = re.compile(r"slurmstepd.*(oom.kill|exceeded .*memory limit)", re.IGNORECASE)
_CURES = {
    "timed out": "raise the setting slurm-time. What was compiled is in the cache",
    "out of memory": "raise the setting slurm-memory, or lower slurm-cpus",
}


@dataclass
class SlurmJob:
    """A job that was sent to Slurm, and what is known of it so far."""

    title: str
    folder: Path
    status: JobStatus
    result: JobResult | None = None
    is_over: bool = False
    _shown: int = 0
    _ran_out_of_memory: bool = False
    _ended_at: float | None = None

    @property
    def _ending(self) -> str:
        is_starved = self._ran_out_of_memory and self.status.state != "COMPLETED"
        return "out of memory" if is_starved else self.status.ending or "lost"

    @property
    def errors(self) -> list[HipbuildError]:
        """The job's own errors, or one that says how Slurm ended it."""
        if self.result and self._ending in ("completed", "failed", "lost"):
            return self.result.errors
        code = "job-" + self._ending.partition(" with")[0].replace(" ", "-")
        message = f"{self.title}: Slurm job {self.status.id}: {self._ending}"
        cure = _CURES.get(self._ending, "run this again")
        return [BuildError(code, message, hint=f"{cure}; its log is {self.folder / _LOG}")]

    def outcome(self) -> BuildResult:
        """Return what a job that was to build has come to."""
        ending = None if self._ending == "completed" else self._ending
        result = self.result or JobResult()
        return BuildResult(result.artifact, self.errors, ending, result.seconds)

    def update(self, status: JobStatus | None) -> bool:
        """Take in the job's status, show its new lines of log, and tell if the status is new."""
        status = status or client.accounted(self.status.id) or JobStatus(self.status.id, "", "GONE")
        is_new, self.status = status != self.status, status
        self._show_log()
        if is_new:
            events.note(f"{self.title}: job {status.id} {status}")
        if status.ending or status.state == "GONE":
            self._ended_at = self._ended_at or time.monotonic()
            if JobResult.FILE_NAME in (path.name for path in self.folder.iterdir()):
                self.result = JobResult.read(self.folder)
            is_late = time.monotonic() - self._ended_at > _SECONDS_FOR_A_RESULT
            self.is_over = bool(self.result) or status.state != "COMPLETED" or is_late
        return is_new

    def _show_log(self) -> None:
        with suppress(FileNotFoundError), (self.folder / _LOG).open("rb") as log:
            log.seek(self._shown)
            for line in log:
                if line.endswith(b"\n"):
                    self._shown += len(line)
                    text = line.decode(errors="replace").rstrip()
                    self._ran_out_of_memory |= bool(_OUT_OF_MEMORY.search(text))
                    events.note(f"[{self.status.id}] {text}")


def _queued(name: str) -> JobStatus | None:
    """Return the unfinished job of this name, if there is one."""
    while True:
        unfinished = (job for job in client.own_jobs() if job.name == name and not job.ending)
        status = next(unfinished, None)
        if not status or status.state != "COMPLETING":
            return status
        time.sleep(_QUICKEST_POLL)  # It may have been cancelled, which only its end will tell.


@dataclass(frozen=True)
class Batch:
    """The Slurm jobs of one run."""

    folder: Path
    jobs: dict[str, SlurmJob] = field(default_factory=dict)

    def send(self, name: str, title: str, job: JobFile, options: Sequence[str]) -> SlurmJob:
        """Submit a job, or take up the one of that name that is still queued or running."""
        if name in self.jobs:
            return self.jobs[name]
        folder = self.folder / name
        with files.locked(self.folder / "submitting.lock", "the queue"):
            if status := _queued(name):
                events.note(f"{title}: found job {status.id} again, {status}")
                folder.mkdir(exist_ok=True)
            else:
                files.remove(folder)
                job.write(folder)
                command = [sys.executable, "-m", "hipbuild", "work", str(folder)]
                status = JobStatus(client.submit(name, command, folder / _LOG, options), name, "")
                events.note(f"{title}: submitted as job {status.id}")
            self.jobs[name] = SlurmJob(title, folder, status)
        return self.jobs[name]

    @contextmanager
    def submitting(self) -> Iterator[None]:
        """Let jobs be sent, and then wait until all have ended. Ctrl-C cancels them."""
        if not shutil.which("sbatch"):
            message = "--slurm needs sbatch, and PATH has none"
            hint = "run this on a login node, or leave out --slurm"
            raise MissingError("missing-program", message, hint=hint)
        try:
            yield
            if self.jobs:
                with events.task("waiting for Slurm"):
                    self._poll()
        except HangUp:
            raise  # The connection dropped. The next run finds the jobs again.
        except KeyboardInterrupt:
            if ids := [job.status.id for job in self.jobs.values() if not job.is_over]:
                client.cancel(ids)
                events.note(f"cancelled the jobs {', '.join(ids)}")
            raise

    def _poll(self) -> None:
        pause, heard = _QUICKEST_POLL, time.monotonic()
        while waiting := [job for job in self.jobs.values() if not job.is_over]:
            time.sleep(pause)
            pause = min(pause * 1.1, _SLOWEST_POLL)
            try:
                statuses = {status.id: status for status in client.own_jobs()}
            except MissingError:
                if time.monotonic() - heard > _SECONDS_FOR_SLURM:
                    raise
                continue
            heard = time.monotonic()
            changes = [job.update(statuses.get(job.status.id)) for job in waiting]
            pause = _QUICKEST_POLL if any(changes) else pause
