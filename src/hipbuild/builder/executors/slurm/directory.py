"""The cache directory of each Slurm job, which has the job's request, ID, log and result."""

import functools
import os
import socket
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import msgspec

from hipbuild.base.errors import HipbuildError, MissingError
from hipbuild.base.records import read_record, write_record
from hipbuild.builder.executors.job_file import JobFile, JobResult
from hipbuild.builder.executors.slurm import client
from hipbuild.builder.executors.slurm.client import JobId

_SUBMISSION = "submitted.json"
# A job whose status cannot be determined is assumed to have ended after this long.
_MAX_JOB_AGE_SECONDS = 30 * 24 * 3600


class SubmittedJob(msgspec.Struct, frozen=True, kw_only=True):
    """The ID that sbatch gave a job, and the host that submitted the job."""

    schema: Literal[1] = 1
    id: JobId
    host: str


@dataclass(frozen=True)
class JobDirectory:
    """The cache directory with one Slurm job's request, log and result, named after the job."""

    path: Path

    @property
    def log(self) -> Path:
        """The file that Slurm writes the job's output to."""
        return self.path / "log"

    def has(self, name: str) -> bool:
        """Return whether the job's directory contains a file called `name`.

        This lists the directory instead of calling stat, because NFS caches failed lookups.
        """
        with suppress(FileNotFoundError):
            return name in (path.name for path in self.path.iterdir())
        return False

    def result(self) -> JobResult | None:
        """Return the job's result, or None if it has not written one."""
        return JobResult.read(self.path) if self.has(JobResult.FILE_NAME) else None

    def submission(self) -> SubmittedJob | None:
        """Return the job's recorded ID and host, or None if hipbuild was killed during sbatch."""
        with suppress(OSError, HipbuildError):
            return read_record(self.path / _SUBMISSION, SubmittedJob)
        return None

    def record_submission(self, job: JobId) -> None:
        """Record the job's ID, for later runs and for other users of the cache."""
        write_record(self.path / _SUBMISSION, SubmittedJob(id=job, host=socket.gethostname()))


def unfinished_job(jobs: Path) -> Path | None:
    """Return a subdirectory of `jobs` whose Slurm job may still be queued or running, or None."""
    queue_of = functools.cache(client.jobs_of)
    for job_file in jobs.glob(f"*/{JobFile.FILE_NAME}"):
        directory = JobDirectory(job_file.parent)
        status = job_file.stat()
        if directory.has(JobResult.FILE_NAME):
            continue
        submission = directory.submission()
        owner = status.st_uid
        try:
            queue = queue_of(owner, submission.id.cluster if submission else None)
        except MissingError:
            is_visible = False
        else:
            if known := [job for job in queue if job.name == directory.path.name]:
                if all(job.ending for job in known):
                    continue
                return directory.path
            # PrivateData hides other users' jobs, and another machine may have another Slurm.
            is_same_host = not submission or submission.host == socket.gethostname()
            is_visible = owner == os.geteuid() and is_same_host
        is_old = time.time() - status.st_mtime > _MAX_JOB_AGE_SECONDS
        if not (is_visible or is_old):
            return directory.path
    return None
