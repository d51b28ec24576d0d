"""The built-in recipe, on a fake project at upstream's URL. See its README."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from support.command import REPOSITORY, call, commit_all
from support.gpus import statuses
from support.project import PROJECTS
from support.stand_ins import python_with_torch, repinned
from support.wheels import llvm_runpath, llvm_targets, manifest, member, members

from hipbuild.base.files import sha256_of
from hipbuild.gpu.targets.catalog import known_processors
from hipbuild.recipe.lookup import load_recipe
from hipbuild.rocm.toolchain.host import find_host

pytestmark = pytest.mark.heavy

UPSTREAM = load_recipe("bitsandbytes").recipe.source.git
CHECK = REPOSITORY / "recipes/checks/bitsandbytes_4bit.py"
HEADERS = {
    "0.50.1": "e23cc1281aba7767f056a79a065119b9e8e46a5916c730e3af666e5e4cfeacd3",
    "0.50.0": "c2a0ef9e726ea30abc1cc73ff35e7798bfc1b999a8f98872ddc6e475c7bec925",
}


def tree_of(version, tmp_path):
    folder = shutil.copytree(PROJECTS / "quantlike", tmp_path / version)
    (folder / "bitsandbytes/__init__.py").write_text(f'__version__ = "{version}"\n')
    if version == "0.50.0":
        header = folder / "csrc/common.cuh"
        header.write_text("".join(header.read_text().splitlines(keepends=True)[8:]))
    return folder


def planned_patches(hipbuild, *flags):
    planned = hipbuild.ok("wheel", "bitsandbytes", "--dry-run", "--offline", *flags)["planned"]
    return {",".join(each["targets"]): each["patches"] for each in planned}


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
    assert "the recipe bitsandbytes does not list main" in hipbuild.last.err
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


@pytest.mark.usefixtures("rocm")
def test_an_old_checkout_with_stale_libraries(hipbuild, tmp_path):
    upstream = tree_of("0.49.2", tmp_path)
    (stale := upstream / "bitsandbytes/libbitsandbytes_cpu.so").write_text("stale")
    before = sorted(upstream.rglob("*"))
    python = python_with_torch(tmp_path / "venv", "7.14")
    artifact = hipbuild.wheel("bnb", "--source", upstream, "--python", python, arch="gfx1100")
    assert libraries(artifact) == ["bitsandbytes/libbitsandbytes_rocm84.so"]
    assert "hipsparse" in manifest(artifact)["inputs"]["toolchain"]
    assert (sorted(upstream.rglob("*")), stale.read_text()) == (before, "stale")


@pytest.mark.usefixtures("upstream", "cache")
def test_the_default_version_is_held_to_its_commit(hipbuild):
    error = hipbuild.wheel_fails(3, "bitsandbytes")
    assert "not at the pinned 37d2a9387f7146ccb85517ff45c665d345bfda79" in error["message"]


@pytest.mark.usefixtures("rocm", "cache")
def test_an_unreachable_repository_has_a_hint(hipbuild):
    error = hipbuild.wheel_fails(3, "bitsandbytes", "--offline")
    assert "--source PATH" in error["hint"]
    assert f"url.MIRROR.insteadOf {UPSTREAM}" in error["hint"]


@pytest.mark.parametrize(
    ("version", "targets"),
    [
        ("0.50.1", ["gfx1100", "gfx803", "gfx9-generic", "gfx90a"]),
        ("0.50.0", ["gfx906"]),
    ],
)
def test_the_patches_fix_the_wavefront_size_of_older_gpus(
    hipbuild, rocm, tmp_path, version, targets
):
    tree = tree_of(version, tmp_path)
    pins = {HEADERS[version]: sha256_of(tree / "csrc/common.cuh")}
    recipe = repinned("bitsandbytes", tmp_path, pins)
    artifact = hipbuild.wheel(recipe, "--source", tree, "--fat", arch=",".join(targets))
    assert sorted(llvm_targets(rocm, member(artifact, ".so"))) == targets


def test_without_the_patch_rocprim_stops_the_compile(managed, rocm):
    managed.provide(["hipcub"])
    kernels = PROJECTS / "quantlike/csrc/kernels.cu"
    flags = [*rocm.hip_flags(find_host(None)), "-x", "hip", "--offload-device-only"]
    check = [rocm.clang, *flags, "-fsyntax-only", "--offload-arch=gfx906", kernels]
    ran = subprocess.run(check, capture_output=True, text=True, check=False)
    assert "BlockSize must be a multiple of hardware warpsize" in ran.stderr


@pytest.mark.usefixtures("no_toolchains", "cache")
def test_a_dry_run_lists_the_patch_for_the_targets_that_need_it(hipbuild):
    planned = planned_patches(hipbuild, "--arch", ",".join([*known_processors(), "gfx906:xnack-"]))
    assert {target for target, patches in planned.items() if patches} == {
        *("gfx803", "gfx900", "gfx902", "gfx906", "gfx906:xnack-", "gfx90c"),
        *("gfx9-generic", "gfx9-4-generic"),
    }
    ran = hipbuild("wheel", "bitsandbytes", "--arch=MI50", "--dry-run", "--offline")
    assert "patches    wavefront-64-for-0.50.1.patch\n" in ran.out


@pytest.mark.usefixtures("no_toolchains", "cache")
@pytest.mark.parametrize(
    ("ref", "patches"),
    [
        ("0.50.0", ["wavefront-64-for-0.50.0.patch"]),
        ("0.50.1", ["wavefront-64-for-0.50.1.patch"]),
        ("0.50.2", []),
        ("main", []),
    ],
)
def test_a_dry_run_lists_the_patch_for_the_two_versions(hipbuild, ref, patches):
    planned = planned_patches(hipbuild, "--ref", ref, "--fat", "--arch=gfx906,gfx1100")
    assert list(planned.values()) == [patches]


@pytest.mark.usefixtures("no_toolchains", "cache")
@pytest.mark.parametrize("version", ["0.50.1", "0.50.1.dev0", "0.50.0.dev0"])
def test_a_header_that_differs_is_not_patched_blindly(hipbuild, tmp_path, version):
    error = hipbuild.wheel_fails(4, "bnb", "--source", tree_of(version, tmp_path), arch="gfx906")
    assert "does not apply: csrc/common.cuh has the sha256" in error["message"]


@pytest.mark.usefixtures("rocm")
def test_a_later_version_builds_for_gfx906_once_it_is_fixed(hipbuild, tmp_path):
    tree = tree_of("0.51.0", tmp_path)
    error = hipbuild.wheel_fails(2, "bnb", "--source", tree, arch="gfx906")
    assert "wrongly assumes a wavefront size of 32" in error["message"]
    header = tree / "csrc/common.cuh"
    header.write_text(header.read_text().replace("#if IS_CDNA", "#if defined(__GFX9__)"))
    assert hipbuild.wheel("bnb", "--source", tree, arch="gfx906")["version"].startswith("0.51.0+")


@pytest.mark.usefixtures("cache")
@pytest.mark.parametrize(
    "flags",
    [
        "--ref=0.49.2 --arch=gfx90a",
        "--ref=0.48.2 --arch=gfx90a",
        "--ref=v0.47.0 --arch=gfx942:xnack-",
        "--ref=0.49.0rc1 --arch=gfx803",
        "--ref=0.48.2 --arch=gfx9-generic --dry-run",
        "--ref=0.48.2 --arch=gfx1100,gfx906 --fat",
        "--ref=0.48.2 --arch=gfx950 --image=localhost/none",
        "--source=../0.49.3.dev0 --arch=MI250X",
    ],
)
def test_before_0_50_a_wavefront_of_64_is_refused_at_once(hipbuild, no_toolchains, tmp_path, flags):
    """Upstream's URL leads nowhere, so a fetch would end with exit code 3."""
    call("git", "config", "--global", f"url.{tmp_path / 'nowhere'}.insteadOf", UPSTREAM)
    tree_of("0.49.3.dev0", tmp_path)
    error = hipbuild.fails(2, "wheel", "bitsandbytes", *flags.split())
    assert "versions before 0.50 give wrong results" in error["message"]
    assert "use 0.50 or later" in error["hint"]
    assert not list(no_toolchains.glob("*"))


@pytest.mark.usefixtures("cache")
@pytest.mark.parametrize("version", ["0.48.2", "0.50.0.dev0"])
def test_an_old_branch_is_rejected_by_its_content(
    hipbuild, no_toolchains, server, monkeypatch, tmp_path, version
):
    # The toolchain is fetched beside the source. The refusal must not wait for a busy mirror.
    server.troubles += [(503, {"Retry-After": "30"})] * 100
    monkeypatch.setenv("HIPBUILD_DEBIAN_SNAPSHOT", server.url)
    tree = tree_of(version, tmp_path)
    (tree / "bitsandbytes/backends/cuda").mkdir(parents=True)
    (tree / "bitsandbytes/backends/cuda/ops.py").write_text("ROCM_WARP_SIZE_64 = True\n")
    commit_all(tree)
    call("git", "config", "--global", f"url.{tree}.insteadOf", UPSTREAM)
    error = hipbuild.wheel_fails(2, "bitsandbytes", "--ref=main")
    assert "before 0.50" in error["message"]
    assert len(server.requests) == len(set(server.requests))  # None was tried again.


@pytest.mark.usefixtures("no_toolchains", "cache")
@pytest.mark.parametrize("ref", ["0.49.2", "0.48.2"])
def test_before_0_50_a_wavefront_of_32_is_not_refused(hipbuild, ref):
    planned = planned_patches(hipbuild, "--ref", ref, "--arch=gfx1030,gfx1201")
    assert planned == {"gfx1030": [], "gfx1201": []}


@pytest.mark.parametrize(
    ("hip", "status", "message"),
    [(None, 77, "is not built for ROCm"), ("7.2", 1, "RuntimeError: bitsandbytes did not load")],
)
def test_the_4_bit_check_needs_a_rocm_torch_and_ignores_overrides(tmp_path, hip, status, message):
    (tmp_path / "torch.py").write_text(f"Tensor = __version__ = 2\nclass version: hip = {hip!r}")
    (tmp_path / "bitsandbytes").mkdir()
    (tmp_path / "bitsandbytes/cextension.py").write_text(
        "import os\nassert 'BNB_ROCM_VERSION' not in os.environ\n"
        "class lib: compiled_with_cuda = False"
    )
    variables = {"PYTHONPATH": str(tmp_path), "BNB_ROCM_VERSION": "61"}
    ran = subprocess.run(
        [sys.executable, CHECK], env=variables, capture_output=True, text=True, check=False
    )
    assert (ran.returncode, message in ran.stdout + ran.stderr) == (status, True)


@pytest.mark.slow
def test_the_4_bit_check_finds_a_single_wrong_number(tmp_path):
    """With PyPI's bitsandbytes, on the CPU."""
    call(sys.executable, "-m", "venv", tmp_path / "venv")
    python = tmp_path / "venv/bin/python"
    call(python, "-m", "pip", "install", "torch==2.13.0", "bitsandbytes==0.50.1")
    output = call(python, Path(__file__).with_name("damage_4bit.py"), CHECK, "cpu")
    intact, *damaged = output.splitlines()
    assert intact == "passed"
    blamed = [line.split()[3] for line in damaged]
    assert blamed == ["scales", "scales", "codes", "weights", *["results"] * 3]
