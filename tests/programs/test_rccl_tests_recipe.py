"""The built-in recipe, on a stand-in project behind upstream's URL. See its README."""

import os
import shutil
from pathlib import Path

import pytest
from support.command import call, commit_all
from support.gpus import check_named, statuses
from support.project import PROJECTS
from support.wheels import llvm_runpath, llvm_targets, manifest, unpacked

from hipbuild.recipe import load_recipe

NO_GPU = "no ROCm-capable device is detected\n"


@pytest.fixture
def upstream(tmp_path, rocm):
    folder = shutil.copytree(PROJECTS / "collectives", tmp_path / "upstream")
    commit_all(folder)
    call("git", "branch", "develop", cwd=folder)
    call(
        "git",
        "config",
        "--global",
        f"url.{folder}.insteadOf",
        load_recipe("rccl-tests").recipe.source.git,
    )
    return folder


@pytest.mark.usefixtures("upstream", "cache")
def test_todays_tree_with_mpi(hipbuild, rocm, tmp_path):
    artifact = hipbuild.binary("rccl-tests", "-o", "mpi=true", arch="gfx950")
    assert artifact["version"].startswith("2.14.1+rocm.7.2.gfx950.h")
    assert {"librccl.so.1", "libmpi.so.40"} <= set(manifest(artifact)["needs"]["libraries"])
    assert manifest(artifact)["inputs"]["libraries"]["mpi"].startswith("libmpi.so.40.")
    assert (statuses(artifact)["libraries"], statuses(artifact)["all-reduce"]) == (
        "passed",
        "not-run",
    )
    program = (unpacked(artifact, tmp_path / "out") / "bin/all_reduce_perf").read_bytes()
    assert llvm_targets(rocm, program) == ["gfx950"]
    assert llvm_runpath(rocm, program) == [("RUNPATH", "/opt/rocm/lib")]

    installed = hipbuild.ok("install", "rccl-tests", "--prefix=p", "--arch=MI355X")["installed"]
    assert installed["programs"] == ["all_reduce_perf", "broadcast_perf"]
    mpirun = [
        shutil.which("mpirun"),
        "--allow-run-as-root",
        "--oversubscribe",
        "--mca",
        "plm_rsh_agent",
        "",
    ]
    local = ["--mca", "btl", "self,vader", "--mca", "oob_tcp_if_include", "lo"]
    output = call(
        *mpirun,
        *local,
        "-n",
        "2",
        Path("p/bin/all_reduce_perf").absolute(),
        env={"PATH": os.defpath},
    )
    assert (output.count("ranks: 2\n"), output.count(NO_GPU)) == (2, 2)


def test_the_2024_tree_and_its_check_on_a_gpu(hipbuild, upstream, gpus):
    lists = upstream / "CMakeLists.txt"
    lists.write_text(lists.read_text().replace("2.14.1", "2.12.10"))
    gpus("gfx90a")
    artifact = hipbuild.binary("rccl-tests", "--source", upstream, "--require-gpu")
    assert "libmpi.so.40" not in manifest(artifact)["needs"]["libraries"]
    assert check_named(artifact, "all-reduce")["detail"] == "GPU 0: Out of bounds values : 0 OK"
    gpus("gfx90a", fault="wrong:reduce")
    assert (
        "Out of bounds values : 3 FAILED"
        in hipbuild.fails(5, "verify", artifact["path"])["message"]
    )


def test_a_target_that_it_drops_silently(hipbuild, upstream):
    error = hipbuild.fails(
        5, "binary", "rccl-tests", "--source", upstream, "--fat", "--arch=gfx90a,gfx1201"
    )
    assert "bin/all_reduce_perf holds gfx90a, not gfx90a, gfx1201" in error["message"]
