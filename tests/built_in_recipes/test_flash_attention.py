"""flash-attention, from the real sdist."""

import subprocess
import sys
from pathlib import Path

import pytest
from support.command import REPOSITORY, call, commit_all
from support.gpus import check_named, statuses
from support.wheels import install, manifest, members

from hipbuild.recipe.lookup import load_recipe

pytestmark = pytest.mark.heavy

EVERY_ENTRY_POINT = """
import inspect, torch, flash_attn
from flash_attn.flash_attn_interface import flash_attn_gpu

for name in ("fwd", "bwd", "varlen_fwd", "varlen_bwd", "fwd_kvcache"):
    entry_point = getattr(flash_attn_gpu, name)
    plain = dict.fromkeys(inspect.signature(entry_point).parameters)
    plain.update(window_size_left=-1, window_size_right=-1, softcap=0.0)
    for change in ({"window_size_left": 16}, {"window_size_right": 0}, {"softcap": 30.0}):
        try:
            entry_point(*{**plain, **change}.values())
        except NotImplementedError as error:
            print(str(error).split()[6])
cache = torch.zeros(1, 8, 1, 16, dtype=torch.float16)
try:
    flash_attn.flash_attn_with_kvcache(cache, cache, cache, block_table=torch.zeros(1, 1))
except NotImplementedError as error:
    print(str(error).split()[6])
"""


@pytest.mark.usefixtures("no_toolchains")
def test_it_builds_with_no_torch_and_no_rocm(hipbuild, no_toolchains):
    artifact = hipbuild.wheel("flash-attn")
    assert (
        Path(artifact["path"]).name
        == f"flash_attn-2.8.3.post2+rocm.h{manifest(artifact)['key'][:8]}-py3-none-any.whl"
    )
    packages = {name.partition("/")[0] for name in members(artifact) if ".dist-info" not in name}
    assert packages == {"flash_attn", "flash_attn_2_cuda"}
    assert not any("torch" in pin for pin in manifest(artifact)["build_requirements"]["pins"])
    assert not no_toolchains.exists()
    assert {
        statuses(artifact)[n] for n in ("triton-compiles", "triton-interpreted", "attention")
    } == {"not-run"}
    assert hipbuild.wheel("flash-attention", "--offline", arch="gfx1100")["cached"]
    assert (
        statuses(hipbuild.ok("recipe", "check", "flash-attn", "--offline"))["patches"] == "passed"
    )


@pytest.mark.usefixtures("cache")
def test_the_aiter_layout_is_refused_by_name_and_no_submodule_is_fetched(hipbuild, tmp_path):
    (upstream := tmp_path / "upstream").joinpath("flash_attn").mkdir(parents=True)
    (upstream / "flash_attn/flash_attn_interface.py").write_text(
        "if 1:\n    from aiter.ops import x\n"
    )
    (upstream / ".gitmodules").write_text('[submodule "a"]\npath = a\nurl = ../nowhere\n')
    commit = commit_all(upstream)
    call("git", "update-index", "--add", "--cacheinfo", f"160000,{commit},a", cwd=upstream)
    call("git", "commit", "--message=Add", cwd=upstream)
    call(
        "git",
        "config",
        "--global",
        f"url.{upstream}.insteadOf",
        load_recipe("flash-attn").recipe.repository,
    )
    assert "the aiter layout" in hipbuild.wheel_fails(2, "flash-attn", "--ref=main")["message"]


@pytest.mark.parametrize(
    "patch", sorted(REPOSITORY.glob("patches/*/*.patch")), ids=lambda path: path.name
)
def test_a_patch_contains_no_upstream_lines(patch):
    heads = ("diff --git ", "new file mode ", "--- ", "+")
    lines = patch.read_text().splitlines()
    assert all(line.startswith(heads) or (line[:3], line[-3:]) == ("@@ ", " @@") for line in lines)


@pytest.mark.slow
@pytest.mark.parametrize(("triton", "interpreted"), [("3.9.0", "passed"), ("3.5.1", "not-run")])
def test_its_checks_with_real_torch_and_triton(hipbuild, tmp_path, triton, interpreted):
    call(sys.executable, "-m", "venv", venv := tmp_path / "venv")
    python = venv / "bin/python"
    call(python, "-m", "pip", "install", "torch==2.13.0", "einops")
    call(python, "-m", "pip", "install", "--no-deps", f"triton=={triton}")
    without_numpy = hipbuild.wheel("flash-attention", "--python", python, arch="gfx90a")
    assert "No module named 'numpy'" in check_named(without_numpy, "triton-interpreted")["detail"]
    call(python, "-m", "pip", "install", "numpy")
    for target in ("gfx90a", "gfx942", "gfx1100"):
        artifact = hipbuild.wheel("flash-attention", "--python", python, arch=target)
        detail = check_named(artifact, "triton-compiles")["detail"]
        assert detail.startswith(f"{target} code for _bwd_kernel_dkdv_causal")
        assert detail.endswith("attn_fwd")
        assert statuses(artifact)["triton-interpreted"] == interpreted

    install("pip", artifact["indexes"][0], "flash-attn", site := tmp_path / "site")
    scripts = REPOSITORY / "recipes/checks"
    for variables in ({}, {"FLASH_ATTENTION_TRITON_AMD_ENABLE": "TRUE"}):
        output = call(
            python,
            "-Bc",
            EVERY_ENTRY_POINT,
            env={"PYTHONPATH": str(site), **variables},
        )
        assert output.split() == [*["window_size;", "window_size;", "softcap;"] * 5, "block_table;"]

    if interpreted == "passed":
        kernels = site / "flash_attn/flash_attn_triton_amd/fwd_prefill.py"
        kernels.write_text(kernels.read_text().replace("1 / l_i", "2 / l_i"))
        command = [python, scripts / "flash_attention_numbers.py"]
        broken = subprocess.run(
            command, env={"PYTHONPATH": str(site)}, capture_output=True, text=True, check=False
        )
        assert "it differs from torch" in broken.stderr
