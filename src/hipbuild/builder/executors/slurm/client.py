"""Wrappers for sbatch, squeue, sacct and scancel."""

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
    "GONE": "lost",  # Not a Slurm state. hipbuild uses it for a job that Slurm has no record of.
}
_UNREACHABLE = re.compile(
    r"Unable to contact|timed out|Could not establish|Zero Bytes|Problem talking to"
)
_CLUSTERS_OPTION = re.compile(r"^(?:-M\n?|--clusters?[=\n])(.+)", re.MULTILINE)
# These configure the connection to Slurm.
_KEPT_VARIABLES = re.compile(r"SLURM_(CONF|CONF_SERVER|JWT|SACK_\w+)")
# These describe a job that hipbuild itself runs in, or change which jobs a command applies to.
_DROPPED_VARIABLES = re.compile(
    r"(SLURM|SQUEUE|SCANCEL|SACCT)_\w+|SBATCH_(CLUSTERS|WAIT|ARRAY_INX|ERROR)"
)


@dataclass(frozen=True)
class JobId:
    """The ID of a Slurm job. Job numbers are unique only within a cluster."""

    number: str
    cluster: str | None = None
    """The name of the job's cluster, or None for this machine's own cluster."""

    def __str__(self) -> str:
        return f"{self.number} on {self.cluster}" if self.cluster else self.number


@dataclass(frozen=True)
class JobStatus:
    """The status that Slurm reports for a job."""

    id: JobId
    name: str
    state: str
    """Slurm's name for the state, such as PENDING."""
    reason: str = ""
    """Why the job is pending, or the nodes that it runs on."""

    @property
    def ending(self) -> str | None:
        """How the job ended, such as "timed out", or None if it has not ended."""
        return _ENDED.get(self.state)

    def __str__(self) -> str:
        reason = self.reason.strip("()")
        if self.ending or reason in ("", "None"):
            return self.ending or self.state.lower()
        return f"{self.state.lower()} ({reason})"


def clusters_for(options: Sequence[str]) -> str | None:
    """Return the `--clusters` value that sbatch would use with these options, or None."""
    if named := _CLUSTERS_OPTION.findall("\n".join(options)):
        return str(named[-1])
    return os.environ.get("SBATCH_CLUSTERS") or os.environ.get("SLURM_CLUSTERS") or None


def submit(name: str, command: Sequence[str], log: Path, options: Sequence[str]) -> JobId:
    """Submit a command with sbatch, and return the job's ID."""
    output = str(log).replace("%", "%%")
    arguments = ["--parsable", "--nodes=1", "--ntasks=1", "--export=ALL", *options]
    arguments += [f"--job-name={name}", f"--chdir={log.parent}"]
    # A requeued job must not truncate the log, which is being read.
    arguments += [f"--output={output}", "--open-mode=append"]
    script = f"#!/bin/sh\nexec {shlex.join(command)}\n"
    result = _run("sbatch", clusters_for(options), arguments, stdin=os.fsencode(script))
    found = re.search(r"^(\d+)(?:;(\S+))?$", result.stdout, re.MULTILINE)
    if not (result.ok and found):
        raise _submission_error(result.stderr)
    return JobId(found[1], found[2])


def check_would_accept(options: Sequence[str]) -> None:
    """Raise if Slurm would reject a job with these options. Nothing is submitted."""
    arguments = ["--test-only", "--nodes=1", "--ntasks=1", *options]
    result = _run("sbatch", clusters_for(options), arguments, stdin=b"#!/bin/sh\n")
    if not result.ok:
        raise _submission_error(result.stderr)


def _submission_error(detail: str) -> HipbuildError:
    if _UNREACHABLE.search(detail):
        return _unreachable_error(detail)
    hint = "check the settings slurm-partition, -account, -time, -memory, -cpus or -args"
    return InputError("slurm-refused", "Slurm refused the job", detail=detail, hint=hint)


def jobs_of(user: int, clusters: str | None) -> list[JobStatus]:
    """Return a user's jobs in the queue, including those that ended in the last few minutes."""
    arguments = ["--all", "--states=all", f"--user={user}", "--format=%i|%j|%T|%R"]
    result = _run("squeue", clusters, arguments)
    if not result.ok:
        raise _unreachable_error(result.stderr)
    jobs, cluster = [], clusters
    for line in result.stdout.splitlines():
        number, *rest = line.split("|")
        if line.startswith("CLUSTER: "):  # --noheader would leave these lines out.
            cluster = line.split()[1]
        elif number.isdecimal() and len(rest) == 3:
            jobs.append(JobStatus(JobId(number, cluster), *rest))
    return jobs


def accounted(job: JobId) -> JobStatus | None:
    """Return the final status of a job that has left the queue, if accounting is enabled."""
    arguments = ["--noheader", "--parsable2", "--allocations", "--format=State"]
    arguments.append(f"--jobs={job.number}")
    try:
        state = _run("sacct", job.cluster, arguments).stdout.split()[:1]
    except MissingError:
        return None
    return JobStatus(job, "", state[0]) if state and state[0] in _ENDED else None


def cancel(jobs: Collection[JobId]) -> list[JobId]:
    """Cancel the jobs, and return the IDs of those whose cancellation Slurm confirmed."""
    cancelled = []
    for cluster in dict.fromkeys(job.cluster for job in jobs):
        on_cluster = [job for job in jobs if job.cluster == cluster]
        if _run("scancel", cluster, [job.number for job in on_cluster]).ok:
            cancelled += on_cluster
    return cancelled


def _run(
    program: str, clusters: str | None, arguments: Sequence[str], stdin: bytes = b""
) -> process.ProcessResult:
    variables = {
        name: value
        for name, value in os.environ.items()
        if _KEPT_VARIABLES.fullmatch(name) or not _DROPPED_VARIABLES.fullmatch(name)
    }
    cluster_option = [f"--clusters={clusters}"] if clusters else []
    return process.run([program, *cluster_option, *arguments], env=variables, stdin=stdin)


def _unreachable_error(detail: str) -> MissingError:
    return MissingError(
        "slurm-unreachable",
        "Slurm is not responding",
        detail=detail,
        hint="check that `squeue` works; submitted jobs continue, and the next run will find them",
    )
