"""Submit each job file to Slurm once, and follow them all to their ends."""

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
from hipbuild.builder.executors.slurm.folder import JobFolder
from hipbuild.builder.executors.slurm.job import SlurmJob

_SECONDS_BETWEEN_LOOKS = 1
_LONGEST_PAUSE_SECONDS = 60
_SECONDS_FOR_SLURM = 600


@dataclass(frozen=True)
class Batch:
    """The Slurm jobs of one run."""

    folder: Path
    shortest_pause: int
    """The seconds that must pass before squeue is asked again."""
    jobs: dict[str, SlurmJob] = field(default_factory=dict)
    _queues: dict[str | None, list[JobStatus]] = field(default_factory=dict)
    """What squeue has said of each cluster, while jobs of earlier runs were looked for."""

    def send(self, name: str, title: str, job: JobFile, options: Sequence[str]) -> SlurmJob:
        """Submit a job, or take up the one of that name that is still queued or running."""
        if name in self.jobs:
            return self.jobs[name]
        folder = JobFolder(self.folder / name)
        with files.locked(self.folder / "submitting.lock", "the queue"):
            earlier = self._sent_earlier(folder, options)
            status = earlier or _submit(folder, job, options)
            self.jobs[name] = SlurmJob(title, folder, status)  # From here on, Ctrl-C cancels it.
            folder.note_submission(status.id)
        if earlier:
            events.note(f"{title}: found job {status.id} again, {status}")
        else:
            events.note(f"{title}: submitted as job {status.id}")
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
                    self._follow()
        except HangUp:
            raise  # The connection dropped. The next run finds the jobs again.
        except KeyboardInterrupt:
            self._cancel()
            raise

    @property
    def _open_jobs(self) -> list[SlurmJob]:
        return [job for job in self.jobs.values() if not job.is_over]

    def _sent_earlier(self, folder: JobFolder, options: Sequence[str]) -> JobStatus | None:
        """Return the unfinished job that an earlier run has sent for this folder, if any."""
        if folder.has(JobResult.FILE_NAME) or not folder.has(JobFile.FILE_NAME):
            return None
        sent = folder.submission()
        where = sent.id.cluster if sent else client.clusters_for(options)
        # One answer serves for many jobs, but another hipbuild may have sent this one since.
        if not (sent and sent.id in (job.id for job in self._queues.get(where, ()))):
            self._queues[where] = client.jobs_of(os.getuid(), where)
        while True:
            namesakes = (job for job in self._queues[where] if job.name == folder.path.name)
            status = next((job for job in namesakes if not job.ending), None)
            if not status or status.state != "COMPLETING":
                return status
            # It may have been cancelled or be started again, which only its end will tell.
            with events.task(f"waiting for job {status.id} to end"):
                time.sleep(self.shortest_pause)
            self._queues[where] = client.jobs_of(os.getuid(), where)

    def _follow(self) -> None:
        """Watch the jobs' folders, and ask Slurm ever less often for what they cannot tell."""
        pause = self.shortest_pause
        asked = heard = time.monotonic()
        while self._open_jobs:
            time.sleep(_SECONDS_BETWEEN_LOOKS)
            if self._read_folders():
                pause = self.shortest_pause
            unsure = [j for j in self._open_jobs if not (j.has_succeeded or j.status.ending)]
            if not unsure or time.monotonic() - asked < pause:
                continue
            try:
                _ask_about(unsure)
                heard = time.monotonic()
            except MissingError:
                if asked - heard > _SECONDS_FOR_SLURM:
                    raise
            asked = time.monotonic()
            pause = max(min(2 * pause, _LONGEST_PAUSE_SECONDS), self.shortest_pause)

    def _read_folders(self) -> bool:
        """Look into each job's folder. Tell whether one has begun to show that it has failed."""
        has_news = False
        for job in self._open_jobs:
            seemed_ended = job.seems_ended
            job.read_folder()
            has_news |= job.seems_ended and not (seemed_ended or job.has_succeeded)
            if job.is_over and job.has_succeeded:
                for follower in job.followers:
                    follower()
        return has_news

    def _cancel(self) -> None:
        jobs = self._open_jobs
        cancelled = client.cancel([job.status.id for job in jobs])
        for job in jobs:
            if job.status.id in cancelled:
                job.status = replace(job.status, state="CANCELLED")
                job.close()
            else:
                events.warn(f"Slurm did not confirm that it has cancelled job {job.status.id}")
        if cancelled:
            events.note(f"cancelled the jobs {', '.join(map(str, cancelled))}")


def _submit(folder: JobFolder, job: JobFile, options: Sequence[str]) -> JobStatus:
    name = folder.path.name
    files.remove(folder.path)
    job.write(folder.path)
    folder.log.touch(mode=0o600)  # Compiler errors quote the source. Slurm appends to it.
    command = [sys.executable, "-m", "hipbuild", "work", str(folder.path)]
    try:
        return JobStatus(client.submit(name, command, folder.log, options), name, "PENDING")
    except InputError:  # Only a refusal is certain. After a timeout, the job may be queued.
        files.remove(folder.path)
        raise


def _ask_about(jobs: Sequence[SlurmJob]) -> None:
    """Ask each cluster once. One that does not answer keeps no other from being asked."""
    silence = None
    for cluster in dict.fromkeys(job.status.id.cluster for job in jobs):
        try:
            queue = {status.id: status for status in client.jobs_of(os.getuid(), cluster)}
        except MissingError as error:
            silence = error
            continue
        for job in jobs:
            if job.status.id.cluster == cluster:
                job.hear(queue.get(job.status.id))
    if silence:
        raise silence
