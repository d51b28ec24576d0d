"""`--slurm`, with a real Slurm of two nodes."""

import json
import os
import signal
import time
from itertools import pairwise
from pathlib import Path

import pytest
from support.command import call, started, wait_until
from support.gpus import statuses
from support.wheels import build_environment, llvm_targets, member

from hipbuild.base import files


def held(plain, tmp_path, name="tiny"):
    """A recipe whose build says where it runs, and waits for the file `go`."""
    script = f"echo $PPID > {tmp_path}/{name}; until test -e {tmp_path}/go; do sleep 0.1; done"
    recipe = plain.recipe(f'[wheel]\nenv.TINY_SCRIPT = "{script}"')
    recipe.write_text(recipe.read_text().replace('name = "tiny"', f'name = "{name}"'))
    return recipe.rename(f"{name}.toml")


def test_builds_on_the_nodes_and_checks_on_a_gpu(
    hipbuild, hip_project, slurm, matrix, gpus, rocm, tmp_path
):
    gpus()
    hip_project.recipe()
    matrix(
        'slurm-partition = "main"\nslurm-account = "lab"\nslurm-time = "7:00"\n'
        'slurm-memory = "3G"\n'
        'slurm-gpus.MI210 = "--gres=gpu:1 --export=ALL,STAND_IN_GPUS=gfx90a"\n'
        f'build-dir = "{tmp_path}/disk-$SLURMD_NODENAME"\n'
        '[[build]]\nrecipe = "tiny.toml"\narch = ["gfx90a", "gfx1100"]\n'
    )
    first, second = hipbuild.ok("build", "--slurm")["artifacts"]
    assert "] using ROCm 7.2.4" in hipbuild.last.err
    assert llvm_targets(rocm, member(second, ".so")) == ["gfx1100"]
    assert build_environment(second)["TMPDIR"].startswith(f"{tmp_path}/disk-n")
    assert (statuses(first)["gpu-code"], statuses(second)["gpu-code"]) == ("passed", "not-run")
    build, check, _ = slurm()
    assert check[1:] == ["COMPLETED", "n2"]
    shown = call("scontrol", "show", "job", build[0]).split()
    assert {"Account=lab", "TimeLimit=00:07:00", "MinMemoryNode=3G", "Partition=main"} <= set(shown)

    assert all(artifact["cached"] for artifact in hipbuild.ok("build", "--slurm")["artifacts"])
    error = hipbuild.fails(5, "build", "--slurm", "--require-gpu")
    assert (len(slurm()), "slurm-gpus.gfx1100" in error["hint"]) == (3, True)


def test_a_job_has_its_code_loaded_on_the_virtual_gpu(hipbuild, hip_project, slurm):
    artifact = hipbuild.wheel(hip_project.recipe(), "--slurm")
    assert (len(slurm()), statuses(artifact)["virtual-gpu"]) == (1, "passed")


def test_each_kind_of_job_failure_is_reported(plain, slurm, tmp_path, monkeypatch):
    monkeypatch.setenv("HIPBUILD_SLURM_MEMORY", "400M")
    recipes = [held(plain, tmp_path, name) for name in ("cancelled", "killed")]
    for name, script in {
        "failing": "false",
        "greedy": "python -c \\\"import time; a = b'x' * 2**30; time.sleep(60)\\\"",
    }.items():
        recipes.append(
            plain.recipe(f'[wheel]\nenv.TINY_SCRIPT = "{script}"').rename(f"{name}.toml")
        )
    with started("wheel", *recipes, "--arch=gfx90a", "--slurm", "-j1", "--json") as run:
        wait_until(
            lambda: all(files.content_of(tmp_path / name) for name in ("cancelled", "killed"))
        )
        call("scancel", slurm()[0][0])
        backend = (tmp_path / "killed").read_text().strip()
        supervisor = call("ps", "-o", "ppid=", backend).strip()
        os.kill(int(call("ps", "-o", "ppid=", supervisor)), signal.SIGKILL)
        report = json.loads(run.communicate(timeout=60)[0])
    assert [row["state"] for row in report["builds"]] == [
        "cancelled",
        "failed",
        "failed",
        "out of memory",
    ]
    codes = [error["code"] for error in report["errors"]]
    assert (run.returncode, codes) == (
        4,
        ["job-cancelled", "job-failed", "build-failed", "job-out-of-memory"],
    )


@pytest.mark.slow
def test_a_timeout_is_reported_with_a_hint(plain, slurm, tmp_path):
    """Slurm checks time limits only twice a minute."""
    with started("wheel", held(plain, tmp_path), "--arch=gfx90a", "--slurm", "--json") as run:
        wait_until((tmp_path / "tiny").exists)
        call("scontrol", "update", f"job={slurm()[0][0]}", "EndTime=now+1")
        (error,) = json.loads(run.communicate(timeout=90)[0])["errors"]
    assert (error["code"], "slurm-time" in error["hint"]) == ("job-timed-out", True)


def test_a_dropped_connection_leaves_the_jobs_and_ctrl_c_cancels(
    hipbuild, plain, slurm, tmp_path, cache
):
    first, second = (held(plain, tmp_path, name) for name in ("a", "b"))
    flags = ["--arch=gfx90a", "--slurm", "-j1"]

    def interrupt(recipe, number, count):
        with started("wheel", recipe, *flags) as run:
            while "running" not in run.stderr.readline():
                assert run.poll() is None
            run.send_signal(number)
            run.communicate()
        assert (run.returncode, len(slurm())) == (130, count)

    interrupt(first, signal.SIGHUP, 1)
    interrupt(second, signal.SIGINT, 2)
    wait_until(lambda: [job[1] for job in slurm()] == ["RUNNING", "CANCELLED"])
    with started("wheel", first, second, *flags, "--json") as run:
        wait_until(lambda: len(slurm()) == 3)
        (tmp_path / "go").touch()
        out, err = run.communicate()
    assert f"found job {slurm()[0][0]} again" in err
    assert ([row["state"] for row in json.loads(out)["builds"]], len(slurm())) == (["built"] * 2, 3)


def test_a_queued_job_keeps_its_source_from_being_pruned(
    hipbuild, plain, slurm, cache, rocm, monkeypatch
):
    monkeypatch.setenv("HIPBUILD_SLURM_ARGS", "--hold")
    monkeypatch.delenv("HIPBUILD_COMPILER_CACHE")
    with started("wheel", plain.recipe(), "--arch=gfx90a", "--slurm") as run:
        while "pending (JobHeld" not in run.stderr.readline():
            assert run.poll() is None
        run.kill()
    hipbuild.ok("cache", "prune", "--all")
    assert "may be in use" in hipbuild.last.err
    assert list(cache.glob("slurm/*/ticket.json"))
    assert hipbuild.fails(3, "toolchain", "remove", "7.2.4", "--dry-run")["code"] == "in-use"
    monkeypatch.setenv("HIPBUILD_SLURM_PARTITION", "absent")
    error = hipbuild.wheel_fails(2, plain.recipe(), "--slurm", arch="gfx942")
    assert "invalid partition" in error["detail"]


def wait_for_output(text, run):
    while text not in run.stderr.readline():
        assert run.poll() is None


def left_pending(recipe):
    """Submit a job that is held, and lose the connection."""
    with started("wheel", recipe, "--arch=gfx90a", "--slurm") as run:
        wait_for_output("pending (JobHeld", run)
        run.kill()


def keeps_the_cache(hipbuild):
    hipbuild.ok("cache", "prune", "--all", "--dry-run")
    return "may be in use" in hipbuild.last.err


@pytest.mark.usefixtures("cache")
class TestSeveralClusters:
    @pytest.mark.parametrize(
        ("variable", "arguments"), [("far", "--hold"), ("", "--hold -M test,far")]
    )
    def test_a_job_is_monitored_found_again_and_cancelled(
        self, hipbuild, plain, slurm, front, monkeypatch, variable, arguments
    ):
        monkeypatch.setenv("SLURM_CLUSTERS", variable)
        monkeypatch.setenv("HIPBUILD_SLURM_ARGS", arguments)
        left_pending(plain.recipe())
        monkeypatch.delenv("SLURM_CLUSTERS")
        assert keeps_the_cache(hipbuild)
        with started("wheel", plain.recipe(), "--arch=gfx90a", "--slurm") as run:
            wait_for_output("on far again", run)
            run.send_signal(signal.SIGINT)
            assert "cancelled the jobs" in run.communicate()[1]
        assert (front.far_states(), slurm()) == (["CANCELLED"], [])
        assert not keeps_the_cache(hipbuild)

    def test_a_job_is_found_even_if_its_number_was_not_recorded(
        self, plain, front, cache, monkeypatch
    ):
        monkeypatch.setenv("HIPBUILD_SLURM_ARGS", "--hold --clusters=all")
        left_pending(plain.recipe())
        next(cache.glob("slurm/*/submitted.json")).unlink()
        with started("wheel", plain.recipe(), "--arch=gfx90a", "--slurm") as run:
            wait_for_output("on far again", run)
            run.kill()
        assert front.far_states() == ["PENDING"]


def test_a_check_on_another_cluster_waits_for_the_build(
    hipbuild, hip_project, slurm, front, matrix, gpus
):
    gpus()
    matrix(
        'slurm-gpus.gfx90a = "-M far --gres=gpu:1 --export=ALL,STAND_IN_GPUS=gfx90a"\n'
        'slurm-gpus.gfx942 = "-M far --partition=absent"\n'
    )
    flags = ["--arch=gfx90a,gfx942", "--fat", "--slurm", "--json"]
    report = hipbuild("wheel", hip_project.recipe(), *flags).json
    assert [error["code"] for error in report["errors"]] == ["slurm-refused"]
    assert ([job[1] for job in slurm()], front.far_states()) == (["COMPLETED"], ["COMPLETED"])
    checks = report["artifacts"][0]["checks"]
    assert "passed" in [check["status"] for check in checks if check["name"] == "gpu-code"]


def test_slurm_is_queried_rarely_and_never_for_a_successful_job(
    hipbuild, plain, front, tmp_path, monkeypatch
):
    monkeypatch.setenv("HIPBUILD_SLURM_POLL", "120")
    hipbuild.wheel(plain.recipe(), "--slurm")
    assert (front.calls("squeue"), " running\n" in hipbuild.last.err) == ([], True)

    monkeypatch.setenv("HIPBUILD_SLURM_POLL", "2")
    with started("wheel", held(plain, tmp_path), "--arch=gfx90a,gfx942", "--slurm", "-j1") as run:
        wait_until(lambda: len(front.calls("squeue")) == 2)
        (tmp_path / "go").touch()
        run.communicate()
    times = [time for time, _ in (front.calls("sbatch")[-1], *front.calls("squeue")[:2])]
    first, second = (later - earlier for earlier, later in pairwise(times))
    assert (run.returncode, first >= 2, second >= 4) == (0, True, True)


def test_only_slurm_connection_variables_are_passed_on(plain, slurm, front, monkeypatch):
    variables = {"SLURM_CONF_SERVER": "localhost:1", "SLURM_MEM_PER_NODE": "1", "SBATCH_WAIT": "1"}
    for name, value in (variables | {"SCANCEL_STATE": "RUNNING"}).items():
        monkeypatch.setenv(name, value)
    monkeypatch.setenv("HIPBUILD_SLURM_ARGS", "--hold")
    with started("wheel", plain.recipe(), "--arch=gfx90a", "--slurm") as run:
        wait_for_output("pending (JobHeld", run)
        run.send_signal(signal.SIGINT)
        run.communicate()
    for name in ("sbatch", "squeue", "scancel"):
        assert variables.keys() & front.calls(name)[-1][1] == {"SLURM_CONF_SERVER"}
    monkeypatch.delenv("SCANCEL_STATE")
    assert [job[1] for job in slurm()] == ["CANCELLED"]


@pytest.mark.parametrize(
    ("line", "code"),
    [
        ("[2025-12-01T10:00:00.123] error: Detected 1 oom_kill event in StepId=7.batch.", "memory"),
        ("slurmstepd-n1: error: Detected 2 oom-kill event(s) in StepId=7.batch.", "memory"),
        (
            "[2025-12-01T10:00] error: *** JOB 7 ON n1 CANCELLED AT 10:00 DUE TO TIME LIMIT ***",
            "out",
        ),
        ("compiling oom_kill_test.cpp", "lost"),
    ],
)
def test_the_log_shows_how_a_job_ended_after_it_left_the_queue(
    plain, slurm, front, cache, monkeypatch, line, code
):
    """The lines come from other versions of Slurm, and from its cgroup plugin."""
    front.forget_ended_jobs()
    monkeypatch.setenv("HIPBUILD_SLURM_ARGS", "--hold")
    with started("wheel", plain.recipe(), "--arch=gfx90a", "--slurm", "--json") as run:
        wait_for_output("submitted as job", run)
        (next(cache.glob("slurm/*/ticket.json")).parent / "log").write_text(f"{line}\n")
        call("scancel", slurm()[0][0])
        (error,) = json.loads(run.communicate(timeout=60)[0])["errors"]
    assert error["code"].endswith(f"-{code}")
    assert Path(error["log"]).read_text() == f"{line}\n"


def test_prune_assumes_that_hidden_jobs_may_be_running(
    hipbuild, plain, slurm, front, cache, monkeypatch
):
    """With PrivateData, another user's job is missing from the queue, like a finished job."""
    monkeypatch.setenv("HIPBUILD_SLURM_ARGS", "--hold")
    left_pending(plain.recipe())
    call("scancel", slurm()[0][0])
    front.forget_ended_jobs()
    assert not keeps_the_cache(hipbuild)

    (job_file,) = cache.glob("slurm/*/ticket.json")
    os.chown(job_file, 65534, -1)
    assert keeps_the_cache(hipbuild)
    assert f"delete {job_file.parent}" in hipbuild.last.err
    os.utime(job_file, (0, time.time() - 31 * 24 * 3600))
    assert not keeps_the_cache(hipbuild)


@pytest.mark.slow
@pytest.mark.parametrize("image", ["apptainer"], indirect=True)
def test_a_slurm_job_can_build_in_an_image(hipbuild, plain, slurm, image):
    artifact = hipbuild.wheel(plain.recipe(), "--slurm", "--image", image)
    assert json.loads(Path(f"{artifact['path']}.json").read_text())["inputs"]["image"]
    assert [job[1] for job in slurm()] == ["COMPLETED"]


def test_a_wrong_setting_is_found_before_a_download(
    hipbuild, hip_project, slurm, no_toolchains, monkeypatch
):
    monkeypatch.setenv("HIPBUILD_SLURM_PARTITION", "absent")
    assert hipbuild.wheel_fails(2, hip_project.recipe(), "--slurm")["code"] == "slurm-refused"
    assert (slurm(), list(no_toolchains.rglob("*.deb"))) == ([], [])
