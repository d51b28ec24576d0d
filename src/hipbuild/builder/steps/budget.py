"""Decide how many compilers to run, from the CPUs and memory that this process may use."""

import math
import os
import re
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from pathlib import Path

from hipbuild.builder.launcher.slots import every_slot, make_slots
from hipbuild.recipe.model import Recipe

_GB_PER_JOB = 2.0
# g++ needs 2.1 GB to precompile torch's headers, and each job has its launcher too.
_GB_PER_TORCH_JOB = 2.5


@dataclass(frozen=True)
class Budget:
    """The number of compilers that may run at once, shared by all the builds of one run."""

    jobs: int
    pool: Path


@contextmanager
def job_budget(recipes: Iterable[Recipe], jobs: int | None) -> Iterator[Budget]:
    """Yield a limit on the number of compilers that run at once, shared by all builds.

    The limit is `jobs`. By default, it depends on the CPUs and on the memory that `recipes` need.
    """
    # Any one recipe may use every slot, so size the pool for the one that needs the most memory.
    jobs = jobs or count_jobs(max(map(_gb_per_job, recipes)))
    with tempfile.TemporaryDirectory(prefix="hipbuild-") as directory:
        make_slots(Path(directory), jobs)
        yield Budget(jobs, Path(directory))


def _gb_per_job(recipe: Recipe) -> float:
    return recipe.job_memory_gb or (_GB_PER_TORCH_JOB if recipe.requires.torch else _GB_PER_JOB)


def hold_slots(budget: Budget) -> AbstractContextManager[None]:
    """Reserve the whole job budget, for work that runs its own compilers, such as a container."""
    return every_slot(str(budget.pool))


def count_jobs(gb_per_job: float, system: Path = Path("/")) -> int:
    """Return how many compilers can run at once within this process's CPU and memory limits."""
    cpus = min(
        [len(os.sched_getaffinity(0)), *_cpu_quotas(system), *_slurm_allocation("CPUS_PER_TASK")]
    )
    by_memory = (int(limit / (gb_per_job * 2**30)) for limit in _memory_limits(system))
    return max(1, min([cpus, *by_memory]))


def _memory_limits(system: Path) -> Iterator[int]:
    yield from (megabytes << 20 for megabytes in _slurm_allocation("MEM_PER_NODE"))
    if available := re.search(r"MemAvailable:\s*(\d+) kB", _read(system / "proc/meminfo")):
        yield int(available[1]) * 1024
    for group in _cgroups(system, "memory"):
        for name in ("memory.max", "memory.high", "memory.limit_in_bytes"):
            limit = _read(group / name)
            if limit.isdecimal():
                yield int(limit)


def _slurm_allocation(name: str) -> list[int]:
    # Not every cluster enforces Slurm's allocation with cgroups.
    text = os.environ.get(f"SLURM_{name}", "")
    return [int(text)] if text.isdecimal() and int(text) else []


def _cpu_quotas(system: Path) -> Iterator[int]:
    for group in _cgroups(system, "cpu"):
        version_1 = " ".join(_read(group / f"cpu.cfs_{part}_us") for part in ("quota", "period"))
        if share := re.fullmatch(r"(\d+) ([1-9]\d*)", _read(group / "cpu.max") or version_1):
            yield math.ceil(int(share[1]) / int(share[2]))


def _cgroups(system: Path, controller: str) -> Iterator[Path]:
    """Yield the directories of this process's cgroup and of all its ancestors.

    The ancestors matter because Slurm sets its limits on the job's cgroup, not on the task's.
    """
    for line in _read(system / "proc/self/cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            mount = system / "sys/fs/cgroup" / (controller if controllers else "")
            group = Path(path.lstrip("/"))
            yield from (mount / ancestor for ancestor in (group, *group.parents))


def _read(path: Path) -> str:
    try:
        return path.read_text().strip()
    except OSError:
        return ""
