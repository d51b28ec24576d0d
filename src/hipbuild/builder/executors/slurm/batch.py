"""Submit a run's jobs to Slurm without duplicating any, and wait for them to finish."""

import os
import shutil
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path

from hipbuild.base import events, files
from hipbuild.base.errors import InputError, MissingError
from hipbuild.base.interruption import HangUp
from hipbuild.builder.executors.job_file import JobFile, JobResult
from hipbuild.builder.executors.slurm import client
from hipbuild.builder.executors.slurm.client import JobStatus
from hipbuild.builder.executors.slurm.directory import JobDirectory
from hipbuild.builder.executors.slurm.job import SlurmJob

_DIRECTORY_POLL_SECONDS = 1
_LONGEST_PAUSE_SECONDS = 60
_UNREACHABLE_TIMEOUT_SECONDS = 600


@dataclass(frozen=True)
class Batch:
    """The Slurm jobs of one run."""

    directory: Path
    shortest_pause: int
    """The minimum number of seconds between calls to squeue."""
    jobs: dict[str, SlurmJob] = field(default_factory=dict)
    _queues: dict[str | None, list[JobStatus]] = field(default_factory=dict)
    """The last squeue output for each cluster, cached while searching for jobs of earlier runs."""

    def send(self, name: str, title: str, job: JobFile, options: Sequence[str]) -> SlurmJob:
        """Submit a job, or reattach to a job with the same name that is still queued or running."""
        if name in self.jobs:
            return self.jobs[name]
        directory = JobDirectory(self.directory / name)
        with files.locked(self.directory / "submitting.lock", "the queue"):
            earlier = self._find_submitted(directory, options)
            status = earlier or _submit(directory, job, options)
            self.jobs[name] = SlurmJob(title, directory, status)  # From here on, Ctrl-C cancels it.
            directory.record_submission(status.id)
        if earlier:
            events.note(f"{title}: found job {status.id} again, {status}")
        else:
            events.note(f"{title}: submitted as job {status.id}")
        return self.jobs[name]

    @contextmanager
    def submitting(self) -> Iterator[None]:
        """Provide a context to submit jobs in, which waits for the jobs on exit.

        Ctrl-C cancels the unfinished jobs.
        """
        if not shutil.which("sbatch"):
            message = "--slurm requires sbatch, which was not found on PATH"
            hint = "run this on a login node, or remove --slurm"
            raise MissingError("missing-program", message, hint=hint)
        try:
            yield
            if self.jobs:
                with events.task("waiting for Slurm"):
                    self._wait()
        except HangUp:
            raise  # The connection dropped. The next run finds the jobs again.
        except KeyboardInterrupt:
            self._cancel()
            raise

    @property
    def _unfinished_jobs(self) -> list[SlurmJob]:
        return [job for job in self.jobs.values() if not job.is_over]

    def _find_submitted(self, directory: JobDirectory, options: Sequence[str]) -> JobStatus | None:
        """Return the status of an unfinished job that an earlier run submitted from `directory`."""
        if directory.has(JobResult.FILE_NAME) or not directory.has(JobFile.FILE_NAME):
            return None
        submission = directory.submission()
        cluster = submission.id.cluster if submission else client.clusters_for(options)
        # Reuse the cached queue only if it has this job, since another hipbuild may have just
        # submitted it.
        if not (submission and submission.id in (job.id for job in self._queues.get(cluster, ()))):
            self._queues[cluster] = client.jobs_of(os.getuid(), cluster)
        while True:
            same_name = (job for job in self._queues[cluster] if job.name == directory.path.name)
            status = next((job for job in same_name if not job.ending), None)
            if not status or status.state != "COMPLETING":
                return status
            # The job may have been cancelled or requeued. That is only known once it has ended.
            with events.task(f"waiting for job {status.id} to end"):
                time.sleep(self.shortest_pause)
            self._queues[cluster] = client.jobs_of(os.getuid(), cluster)

    def _wait(self) -> None:
        """Wait until every job has finished.

        The job directories are polled every second, which puts no load on Slurm. They do not show
        every failure, so squeue is also called, at increasing intervals.
        """
        pause = self.shortest_pause
        last_query = last_reply = time.monotonic()
        while self._unfinished_jobs:
            time.sleep(_DIRECTORY_POLL_SECONDS)
            if self._poll_directories():
                pause = self.shortest_pause
            unresolved = [
                j for j in self._unfinished_jobs if not (j.has_succeeded or j.status.ending)
            ]
            if not unresolved or time.monotonic() - last_query < pause:
                continue
            try:
                _query_slurm(unresolved)
                last_reply = time.monotonic()
            except MissingError:
                if last_query - last_reply > _UNREACHABLE_TIMEOUT_SECONDS:
                    raise
            last_query = time.monotonic()
            pause = max(min(2 * pause, _LONGEST_PAUSE_SECONDS), self.shortest_pause)

    def _poll_directories(self) -> bool:
        """Read each job's log and result. Return whether a job newly appears to have failed."""
        has_new_failure = False
        for job in self._unfinished_jobs:
            seemed_ended = job.seems_ended
            job.poll_directory()
            has_new_failure |= job.seems_ended and not (seemed_ended or job.has_succeeded)
            if job.is_over and job.has_succeeded:
                for callback in job.on_success:
                    callback()
        return has_new_failure

    def _cancel(self) -> None:
        jobs = self._unfinished_jobs
        cancelled = client.cancel([job.status.id for job in jobs])
        for job in jobs:
            if job.status.id in cancelled:
                job.status = replace(job.status, state="CANCELLED")
                job.close()
            else:
                events.warn(f"Slurm did not confirm that it has cancelled job {job.status.id}")
        if cancelled:
            events.note(f"cancelled the jobs {', '.join(map(str, cancelled))}")


def _submit(directory: JobDirectory, job: JobFile, options: Sequence[str]) -> JobStatus:
    name = directory.path.name
    files.remove(directory.path)
    job.write(directory.path)
    directory.log.touch(mode=0o600)  # Compiler errors quote the source. Slurm appends to it.
    command = [sys.executable, "-m", "hipbuild", "work", str(directory.path)]
    try:
        return JobStatus(client.submit(name, command, directory.log, options), name, "PENDING")
    except InputError:  # Slurm rejected the job. After a timeout, it may have been queued.
        files.remove(directory.path)
        raise


def _query_slurm(jobs: Sequence[SlurmJob]) -> None:
    """Update the jobs' statuses from squeue.

    If a cluster is unreachable, the other clusters are queried before the error is raised.
    """
    last_error = None
    for cluster in dict.fromkeys(job.status.id.cluster for job in jobs):
        try:
            queue = {status.id: status for status in client.jobs_of(os.getuid(), cluster)}
        except MissingError as error:
            last_error = error
            continue
        for job in jobs:
            if job.status.id.cluster == cluster:
                job.update_from_queue(queue.get(job.status.id))
    if last_error:
        raise last_error
