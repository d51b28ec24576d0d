"""The built-in recipe, on a fake project at upstream's URL. See its README."""

import os
import shutil
from pathlib import Path

import pytest
from support.command import call, commit_all
from support.gpus import check_named, statuses
from support.needs import need, program, succeeds
from support.project import PROJECTS
from support.stand_ins import repinned
from support.wheels import llvm_runpath, llvm_targets, manifest, unpacked

from hipbuild.recipe.lookup import load_recipe

NO_GPU = "no ROCm-capable device is detected\n"
PINNED = "a52452e891d5dc07c83cf4edaea01ae4ab684b3a"
OF_2024 = "ae3e6357cb3514d5649b3b5dfaa80cb2d2af3532"
IN_AN_SRUN_STEP = {"SLURM_JOBID": "1", "SLURM_NODELIST": "localhost", "SLURM_STEP_ID": "0"}
MPI_ON_THIS_MACHINE = {
    "OMPI_MCA_plm_rsh_agent": "",
    "OMPI_MCA_oob_tcp_if_include": "lo",
    "OMPI_MCA_btl": "self",
}


def write_tree(folder, date=None):
    shutil.copytree(PROJECTS / "collectives", folder, dirs_exist_ok=True)
    if date:
        shutil.copytree(PROJECTS / "collectives" / date, folder, dirs_exist_ok=True)
    return folder


@pytest.fixture
def upstream(tmp_path, rocm, cache):
    """The repository that upstream's URL redirects to. Each test adds its own commits."""
    program("perl")
    folder, url = tmp_path / "upstream", load_recipe("rccl-tests").recipe.source.git
    call("git", "init", "--initial-branch=develop", folder)
    call("git", "config", "--global", f"url.{folder}.insteadOf", url)
    return folder


def test_the_default_tree_with_mpi(hipbuild, upstream, rocm, tmp_path):
    program("mpirun")
    need(succeeds("mpicxx", "--showme:version"), "Open MPI's development files")
    recipe = repinned("rccl-tests", tmp_path, {PINNED: commit_all(write_tree(upstream))})
    (upstream / "CMakeLists.txt").write_text('message(FATAL_ERROR "develop has moved on")')
    commit_all(upstream)
    artifact = hipbuild.binary(recipe, "-o", "mpi=true", arch="gfx950")
    assert artifact["version"].startswith("2.14.1+rocm.7.2.gfx950.h")
    assert {"librccl.so.1", "libmpi.so.40"} <= set(manifest(artifact)["needs"]["libraries"])
    assert manifest(artifact)["inputs"]["libraries"]["mpi"].startswith("libmpi.so.40.")
    assert (statuses(artifact)["libraries"], statuses(artifact)["all-reduce"]) == (
        "passed",
        "not-run",
    )
    built = (unpacked(artifact, tmp_path / "out") / "bin/all_reduce_perf").read_bytes()
    assert llvm_targets(rocm, built) == ["gfx950"]
    assert llvm_runpath(rocm, built) == [("RUNPATH", "/opt/rocm/lib")]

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


def test_its_check_with_mpi_inside_an_srun_step(hipbuild, upstream, gpus, monkeypatch):
    need(succeeds("mpicxx", "--showme:version"), "Open MPI's development files")
    gpus("gfx90a")
    for name, value in {**IN_AN_SRUN_STEP, **MPI_ON_THIS_MACHINE}.items():
        monkeypatch.setenv(name, value)
    artifact = hipbuild.binary("rccl-tests", "--source", write_tree(upstream), "-o", "mpi=true")
    assert statuses(artifact)["all-reduce"] == "passed"

    monkeypatch.setenv("OMPI_MCA_pml", "missing")  # MPI_Init aborts.
    hipbuild.fails(5, "verify", artifact["path"])
    assert hipbuild.ok("index", "list")["artifacts"][0]["state"] == "current"


def test_the_2024_tree_and_its_check_on_a_gpu(hipbuild, upstream, gpus, cache, tmp_path):
    commit = commit_all(write_tree(upstream, "2024-09"))
    recipe = repinned("rccl-tests", tmp_path, {OF_2024: commit})
    gpus("gfx90a")
    artifact = hipbuild.binary(recipe, "--ref=2.12.10", "--require-gpu")
    assert artifact["version"].startswith("2.12.10+")
    # hipbuild's own flags arrive too: they keep the build's folder out of __FILE__.
    built = (unpacked(artifact, tmp_path / "out") / "bin/all_reduce_perf").read_bytes()
    assert b"perf.cu.cpp" in built
    assert bytes(cache) not in built
    assert "libmpi.so.40" not in manifest(artifact)["needs"]["libraries"]
    assert check_named(artifact, "all-reduce")["detail"] == "GPU 0: Out of bounds values : 0 OK"
    gpus("gfx90a", fault="wrong:reduce")
    assert (
        "Out of bounds values : 3 FAILED"
        in hipbuild.fails(5, "verify", artifact["path"])["message"]
    )
    assert hipbuild.ok("index", "list")["artifacts"][0]["state"] == "withdrawn"


def test_the_2024_tree_under_a_tag_with_rocms_number(hipbuild, upstream):
    commit_all(write_tree(upstream, "2024-09"), tag="rocm-6.2.0")
    assert statuses(hipbuild.binary("rccl-tests", "--ref=rocm-6.2.0"))["kernels"] == "passed"


def test_the_branch_develop_with_the_tree_of_july_2026(hipbuild, upstream):
    commit_all(write_tree(upstream, "2026-07"))
    artifact = hipbuild.binary("rccl-tests", "--ref=develop", arch="gfx942")
    assert artifact["version"].startswith("2.14.1+rocm.7.2.gfx942.h")
    assert "does not list develop, so this build is untested" in hipbuild.last.err


def test_the_default_is_not_taken_from_a_repository_without_its_commit(hipbuild, upstream):
    commit_all(write_tree(upstream))
    assert PINNED in hipbuild.fails(3, "binary", "rccl-tests", "--arch=gfx950")["message"]


def test_a_target_that_rccl_has_no_code_for_gets_a_warning(hipbuild, compiler, managed):
    managed.provide(["rccl"])
    for arch, is_warned in {"gfx906": True, "gfx90a": False}.items():
        ran = hipbuild("verify", compiler.hip("k.so", arch, "-Wl,--no-as-needed", "-lrccl"))
        assert (f"has no code for {arch}" in ran.err) == is_warned


def test_a_target_that_it_drops_silently(hipbuild, upstream):
    tree = write_tree(upstream)
    error = hipbuild.fails(
        5, "binary", "rccl-tests", "--source", tree, "--fat", "--arch=gfx90a,gfx1201"
    )
    assert "bin/all_reduce_perf has code for gfx90a, not gfx90a, gfx1201" in error["message"]
