"""The built-in recipe, on a stand-in project behind upstream's URL. See its README."""

import shutil

import pytest
from support.command import call, commit_all
from support.gpus import statuses
from support.project import PROJECTS
from support.stand_ins import python_with_torch
from support.wheels import llvm_runpath, llvm_targets, manifest, member, members

from hipbuild.recipe import load_recipe

UPSTREAM = load_recipe("bitsandbytes").recipe.source.git


@pytest.fixture
def upstream(tmp_path, rocm):
    folder = shutil.copytree(PROJECTS / "quantlike", tmp_path / "upstream")
    commit_all(folder, tag="0.50.1")
    call("git", "config", "--global", f"url.{folder}.insteadOf", UPSTREAM)
    return folder


def libraries(artifact):
    return [name for name in members(artifact) if name.endswith(".so")]


def test_from_git_it_is_named_for_torch(hipbuild, upstream, rocm, tmp_path, cache):
    python = python_with_torch(tmp_path / "venv", "7.0")
    artifact = hipbuild.wheel("bitsandbytes", "--ref", "main", "--python", python)
    assert "the recipe bitsandbytes does not know main" in hipbuild.last.err
    assert artifact["version"].startswith("0.50.1+rocm.7.2.gfx90a.h")
    assert artifact["path"].endswith("-py3-none-linux_x86_64.whl")
    assert libraries(artifact) == ["bitsandbytes/libbitsandbytes_rocm70.so"]
    library = member(artifact, ".so")
    assert llvm_targets(rocm, library) == ["gfx90a"]
    assert llvm_runpath(rocm, library) == [("RUNPATH", "/opt/rocm/lib")]
    needed = set(manifest(artifact)["needs"]["libraries"])
    assert {"libhipblas.so.3", "libhipblaslt.so.1"} <= needed
    assert "libamdhip64.so.7" not in needed
    expected = {"torch": "passed", "libraries": "passed", "load": "passed", "4-bit": "not-run"}
    assert expected.items() <= statuses(artifact).items()

    other = python_with_torch(tmp_path / "other", "7.1")
    plans = (
        hipbuild.ok("wheel", "bnb", "--arch=gfx90a", "--ref=main", "--python", p, "--dry-run")
        for p in (python, other)
    )
    assert [plan["planned"][0]["published"] for plan in plans] == [artifact["path"], None]


def test_an_old_checkout_with_stale_libraries(hipbuild, upstream, tmp_path):
    shutil.rmtree(upstream / ".git")
    (upstream / "bitsandbytes/__init__.py").write_text('__version__ = "0.49.2"\n')
    (stale := upstream / "bitsandbytes/libbitsandbytes_cpu.so").write_text("stale")
    before = sorted(upstream.rglob("*"))
    python = python_with_torch(tmp_path / "venv", "7.14")
    artifact = hipbuild.wheel("bitsandbytes", "--source", upstream, "--python", python)
    assert libraries(artifact) == ["bitsandbytes/libbitsandbytes_rocm84.so"]
    assert "hipsparse" in manifest(artifact)["inputs"]["toolchain"]
    assert (sorted(upstream.rglob("*")), stale.read_text()) == (before, "stale")


@pytest.mark.usefixtures("upstream", "cache")
def test_the_default_version_is_held_to_its_commit(hipbuild):
    error = hipbuild.wheel_fails(3, "bitsandbytes")
    assert "not at the pinned 37d2a9387f7146ccb85517ff45c665d345bfda79" in error["message"]


@pytest.mark.usefixtures("rocm", "cache")
def test_out_of_reach_it_says_how_to_go_on(hipbuild):
    error = hipbuild.wheel_fails(3, "bitsandbytes", "--offline")
    assert "--source PATH" in error["hint"]
    assert f"url.MIRROR.insteadOf {UPSTREAM}" in error["hint"]
