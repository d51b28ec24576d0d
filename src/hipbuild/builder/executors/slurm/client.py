"""Slurm's own commands."""

import os
import re
import shlex
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path

from hipbuild.base import process
from hipbuild.base.errors import HipbuildError, InputError, MissingError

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
    "GONE": "lost",  # hipbuild's own word, for a job of which Slurm knows nothing.
}
_UNREACHABLE = re.compile(
    r"Unable to contact|timed out|Could not establish|Zero Bytes|Problem talking to"
)
_CLUSTERS_OPTION = re.compile(r"^(?:-M\n?|--clusters?[=\n])(.+)", re.MULTILINE)
# These say how Slurm is reached.
_KEPT_VARIABLES = re.compile(r"SLURM_(CONF|CONF_SERVER|JWT|SACK_\w+)")
# These hold the limits of a job that hipbuild runs in, or change which jobs a command means.
_DROPPED_VARIABLES = re.compile(
    r"(SLURM|SQUEUE|SCANCEL|SACCT)_\w+|SBATCH_(CLUSTERS|WAIT|ARRAY_INX|ERROR)"
)


@dataclass(frozen=True)
class JobId:
    """The name by which Slurm knows a job. Each cluster counts its own."""

    number: str
    cluster: str | None = None
    """None stands for the cluster of this machine."""

    def __str__(self) -> str:
        return f"{self.number} on {self.cluster}" if self.cluster else self.number


@dataclass(frozen=True)
class JobStatus:
    """What Slurm says of a job."""

    id: JobId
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


def clusters_for(options: Sequence[str]) -> str | None:
    """Return the clusters that sbatch would choose from, as `--clusters` takes them."""
    if named := _CLUSTERS_OPTION.findall("\n".join(options)):
        return str(named[-1])
    return os.environ.get("SBATCH_CLUSTERS") or os.environ.get("SLURM_CLUSTERS") or None


def submit(name: str, command: Sequence[str], log: Path, options: Sequence[str]) -> JobId:
    """Submit a command as a job."""
    output = str(log).replace("%", "%%")
    words = ["--parsable", "--nodes=1", "--ntasks=1", "--export=ALL", *options]
    words += [f"--job-name={name}", f"--chdir={log.parent}"]
    # A job that Slurm starts again must not empty the log, which is being read.
    words += [f"--output={output}", "--open-mode=append"]
    script = f"#!/bin/sh\nexec {shlex.join(command)}\n"
    result = _run("sbatch", clusters_for(options), words, stdin=os.fsencode(script))
    found = re.search(r"^(\d+)(?:;(\S+))?$", result.stdout, re.MULTILINE)
    if not (result.ok and found):
        raise _refusal(result.stderr)
    return JobId(found[1], found[2])


def check_would_accept(options: Sequence[str]) -> None:
    """Raise what submitting a job with these options would raise, and submit nothing."""
    words = ["--test-only", "--nodes=1", "--ntasks=1", *options]
    result = _run("sbatch", clusters_for(options), words, stdin=b"#!/bin/sh\n")
    if not result.ok:
        raise _refusal(result.stderr)


def _refusal(detail: str) -> HipbuildError:
    if _UNREACHABLE.search(detail):
        return _unreachable(detail)
    hint = "correct the settings slurm-partition, -account, -time, -memory, -cpus or -args"
    return InputError("slurm-refused", "Slurm refused the job", detail=detail, hint=hint)


def jobs_of(user: int, clusters: str | None) -> list[JobStatus]:
    """Return a user's jobs in the queue, with those that ended in the last minutes."""
    words = ["--all", "--states=all", f"--user={user}", "--format=%i|%j|%T|%R"]
    result = _run("squeue", clusters, words)
    if not result.ok:
        raise _unreachable(result.stderr)
    jobs, cluster = [], clusters
    for line in result.stdout.splitlines():
        number, *rest = line.split("|")
        if line.startswith("CLUSTER: "):  # --noheader would leave these lines out.
            cluster = line.split()[1]
        elif number.isdecimal() and len(rest) == 3:
            jobs.append(JobStatus(JobId(number, cluster), *rest))
    return jobs


def accounted(job: JobId) -> JobStatus | None:
    """Return how a job ended that the queue has forgotten, if the cluster keeps accounts."""
    words = ["--noheader", "--parsable2", "--allocations", "--format=State", f"--jobs={job.number}"]
    try:
        state = _run("sacct", job.cluster, words).stdout.split()[:1]
    except MissingError:
        return None
    return JobStatus(job, "", state[0]) if state and state[0] in _ENDED else None


def cancel(jobs: Collection[JobId]) -> list[JobId]:
    """Cancel these jobs. Return those for which Slurm has confirmed it."""
    cancelled = []
    for cluster in dict.fromkeys(job.cluster for job in jobs):
        there = [job for job in jobs if job.cluster == cluster]
        if _run("scancel", cluster, [job.number for job in there]).ok:
            cancelled += there
    return cancelled


def _run(
    program: str, clusters: str | None, words: Sequence[str], stdin: bytes = b""
) -> process.ProcessResult:
    variables = {
        name: value
        for name, value in os.environ.items()
        if _KEPT_VARIABLES.fullmatch(name) or not _DROPPED_VARIABLES.fullmatch(name)
    }
    where = [f"--clusters={clusters}"] if clusters else []
    return process.run([program, *where, *words], env=variables, stdin=stdin)


def _unreachable(detail: str) -> MissingError:
    return MissingError(
        "slurm-unreachable",
        "Slurm does not answer",
        detail=detail,
        hint="try `squeue` here; any job that was submitted goes on, and the next run finds it",
    )
