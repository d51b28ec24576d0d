"""A job's folder in the cache: where the job was sent, and whether it may still run."""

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
# A job of which nothing can be learned is taken to be gone after this long.
_LONGEST_LIFE_SECONDS = 30 * 24 * 3600


class SubmittedJob(msgspec.Struct, frozen=True, kw_only=True):
    """What sbatch made of a job, and on which machine it was run."""

    schema: Literal[1] = 1
    id: JobId
    host: str


@dataclass(frozen=True)
class JobFolder:
    """The folder with a job's file, log and result. It has the job's name."""

    path: Path

    @property
    def log(self) -> Path:
        """The file that Slurm writes the job's output to."""
        return self.path / "log"

    def has(self, name: str) -> bool:
        """Tell whether a file is there. NFS may go on denying one that is asked for by name."""
        with suppress(FileNotFoundError):
            return name in (path.name for path in self.path.iterdir())
        return False

    def result(self) -> JobResult | None:
        """Return what the job has done, if it has come to its end."""
        return JobResult.read(self.path) if self.has(JobResult.FILE_NAME) else None

    def submission(self) -> SubmittedJob | None:
        """Return where the job went. That is unknown if hipbuild died while sbatch ran."""
        with suppress(OSError, HipbuildError):
            return read_record(self.path / _SUBMISSION, SubmittedJob)
        return None

    def note_submission(self, job: JobId) -> None:
        """Record where the job went, for later runs and for other users of the cache."""
        write_record(self.path / _SUBMISSION, SubmittedJob(id=job, host=socket.gethostname()))


def unfinished_job(jobs: Path) -> Path | None:
    """Return the folder of a job that is queued or running, or that may be for all we can tell."""
    queue_of = functools.cache(client.jobs_of)
    for ticket in jobs.glob(f"*/{JobFile.FILE_NAME}"):
        folder, written = JobFolder(ticket.parent), ticket.stat()
        if folder.has(JobResult.FILE_NAME):
            continue
        sent, owner = folder.submission(), written.st_uid
        try:
            queue = queue_of(owner, sent.id.cluster if sent else None)
        except MissingError:
            is_in_sight = False
        else:
            if known := [job for job in queue if job.name == folder.path.name]:
                if all(job.ending for job in known):
                    continue
                return folder.path
            # PrivateData hides other users' jobs, and another machine may have another Slurm.
            is_in_sight = owner == os.geteuid() and (not sent or sent.host == socket.gethostname())
        is_old = time.time() - written.st_mtime > _LONGEST_LIFE_SECONDS
        if not (is_in_sight or is_old):
            return folder.path
    return None
