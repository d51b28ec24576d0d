import pytest

from hipbuild.builder.steps.budget import count_jobs, job_budget
from hipbuild.recipe.lookup import load_recipe

GIB = 2**30
JOB = "sys/fs/cgroup/slurm/job_7"


@pytest.mark.parametrize(
    ("contents", "expected"),
    [
        ({}, 16),
        ({"proc/meminfo": f"MemTotal: {2**30} kB\nMemAvailable: {10 * 2**20} kB"}, 5),
        ({f"{JOB}/memory.max": 8 * GIB, f"{JOB}/task_0/memory.max": "max"}, 4),
        ({f"{JOB}/memory.max": GIB}, 1),
        ({f"{JOB}/cpu.max": "250000 100000"}, 3),
        ({f"{JOB}/cpu.max": "max 100000"}, 16),
        ({"sys/fs/cgroup/memory/old/memory.limit_in_bytes": 6 * GIB}, 3),
        (
            {"sys/fs/cgroup/cpu/cpu.cfs_quota_us": 200, "sys/fs/cgroup/cpu/cpu.cfs_period_us": 100},
            2,
        ),
        (
            {"sys/fs/cgroup/cpu/cpu.cfs_quota_us": -1, "sys/fs/cgroup/cpu/cpu.cfs_period_us": 100},
            16,
        ),
    ],
)
def test_jobs_follow_the_limits_of_this_process(tmp_path, monkeypatch, contents, expected):
    monkeypatch.setattr("os.sched_getaffinity", lambda _: set(range(16)))
    groups = "4:memory:/old\n2:cpu,cpuacct:/\n0::/slurm/job_7/task_0"
    for name, content in {"proc/self/cgroup": groups, **contents}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{content}\n")
    assert count_jobs(2, tmp_path) == expected


@pytest.mark.parametrize(
    ("names", "jobs"),
    [(["llama.cpp"], 10), (["llama.cpp", "torch-cluster"], 8), (["torch-cluster", "vllm"], 5)],
)
def test_the_recipe_that_needs_the_most_memory_limits_the_jobs(monkeypatch, names, jobs):
    monkeypatch.setattr("hipbuild.builder.steps.budget.count_jobs", lambda gb: int(20 / gb))
    with job_budget([load_recipe(name).recipe for name in names], None) as budget:
        assert budget.jobs == jobs
