"""Slurm's own commands."""

import os
import re
import shlex
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path

from hipbuild.base import process
from hipbuild.base.errors import InputError, MissingError

_ENDED = {
    "COMPLETED": "completed",
    "FAILED": "failed",
    "CANCELLED": "cancelled",
    "TIMEOUT": "timed out",
    "DEADLINE": "timed out",
    "OUT_OF_MEMORY": "out of memory",
    "NODE_FAIL": "lost with its node",
    "BOOT_FAIL": "lost with its node",
    "PREEMPTED": "preempted",
}
_UNREACHABLE = re.compile(r"Unable to contact|timed out|Could not establish|Zero Bytes")


@dataclass(frozen=True)
class JobStatus:
    """What Slurm says of a job."""

    id: str
    name: str
    state: str
    """As Slurm spells it."""
    reason: str = ""
    """Why it waits, or where it runs."""

    @property
    def ending(self) -> str | None:
        """How the job has ended, in plain words, or None if it has not."""
        return _ENDED.get(self.state)

    def __str__(self) -> str:
        reason = self.reason.strip("()")
        if self.ending or reason in ("", "None"):
            return self.ending or self.state.lower()
        return f"{self.state.lower()} ({reason})"


def submit(name: str, command: Sequence[str], log: Path, options: Sequence[str]) -> str:
    """Submit a command as a job, and return the job's id."""
    output = str(log).replace("%", "%%")
    words = ["sbatch", "--parsable", "--nodes=1", "--ntasks=1", "--export=ALL", *options]
    words += [f"--job-name={name}", f"--output={output}", f"--chdir={log.parent}"]
    script = f"#!/bin/sh\nexec {shlex.join(command)}\n"
    # From inside another job, its own limits would be taken for this one's.
    variables = {
        k: v for k, v in os.environ.items() if not k.startswith("SLURM_") or k == "SLURM_CONF"
    }
    result = process.run(words, env=variables, stdin=os.fsencode(script))
    found = re.search(r"^(\d+)(;.*)?$", result.stdout, re.MULTILINE)
    if not (result.ok and found):
        if _UNREACHABLE.search(result.stderr):
            raise _unreachable(result.stderr)
        raise InputError(
            "slurm-refused",
            "Slurm refused the job",
            detail=result.stderr,
            hint="correct the settings slurm-partition, -account, -time, -memory, -cpus or -args",
        )
    return found[1]


def own_jobs() -> list[JobStatus]:
    """Return this user's jobs."""
    return all_jobs(f"--user={os.getuid()}")


def all_jobs(*filters: str) -> list[JobStatus]:
    """Return the jobs in the queue, with those that ended in the last minutes."""
    variables = {k: v for k, v in os.environ.items() if not k.startswith("SQUEUE_")}
    words = ["squeue", "--noheader", "--all", "--states=all", *filters]
    result = process.run([*words, "--format=%i|%j|%T|%R"], env=variables)
    if not result.ok:
        raise _unreachable(result.stderr)
    rows = (line.split("|") for line in result.stdout.splitlines())
    return [JobStatus(*row) for row in rows if len(row) == 4]


def accounted(job: str) -> JobStatus | None:
    """Return how a job ended that the queue has forgotten, if the cluster keeps accounts."""
    words = ["sacct", "--noheader", "--parsable2", "--allocations", "--format=State"]
    try:
        state = process.run([*words, f"--jobs={job}"]).stdout.split()[:1]
    except MissingError:
        return None
    return JobStatus(job, "", state[0]) if state and state[0] in _ENDED else None


def cancel(jobs: Collection[str]) -> None:
    """Cancel the jobs with these ids."""
    process.run(["scancel", *jobs])


def _unreachable(detail: str) -> MissingError:
    return MissingError(
        "slurm-unreachable",
        "Slurm does not answer",
        detail=detail,
        hint="try `squeue` here; jobs that were submitted go on, and the next run finds them",
    )
