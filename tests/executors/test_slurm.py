"""`--slurm`, with a real Slurm of two nodes."""

import json
import os
import signal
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


def test_each_way_to_end_is_reported_as_that(plain, slurm, tmp_path, monkeypatch):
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
def test_a_job_that_runs_out_of_time(plain, slurm, tmp_path):
    """Slurm looks at time limits only twice a minute."""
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


@pytest.mark.slow
@pytest.mark.parametrize("image", ["apptainer"], indirect=True)
def test_in_an_image(hipbuild, plain, slurm, image):
    artifact = hipbuild.wheel(plain.recipe(), "--slurm", "--image", image)
    assert json.loads(Path(f"{artifact['path']}.json").read_text())["inputs"]["image"]
    assert [job[1] for job in slurm()] == ["COMPLETED"]
