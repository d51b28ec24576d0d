"""The recipes whose real sdists take long to build. Each must pass all that needs no GPU."""

import os
import sys
from functools import partial
from pathlib import Path

import pytest
from support.command import REPOSITORY, call
from support.gpus import statuses
from support.needs import need, succeeds

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("rocm")]

# To test another recipe, add its name and any more arguments to one of these lists.
TORCH_EXTENSIONS = [
    "causal-conv1d",
    "deepspeed",
    "mamba-ssm",
    "torch-scatter",
    "vllm -o triton-kernels=false",  # No package registry has those.
]
OTHERS = [
    "cupy",
    "pywhispercpp",
    "stable-diffusion-cpp-python",
]

TORCH = "2.13.0"
MUST_PASS = ("device-code", "targets", "kernels", "wheel", "libraries", "load", "virtual-gpu")


@pytest.fixture(scope="module")
def fake_torch(tmp_path_factory):
    venv, downloads = map(tmp_path_factory.mktemp, ("torch", "downloads"))
    call(sys.executable, "-m", "venv", venv)
    pip = partial(succeeds, venv / "bin/pip", env=os.environ)
    need(pip("install", f"torch=={TORCH}+cpu"), f"an index with the CPU build of torch {TORCH}")
    has_cuda_build = pip("download", "--no-deps", "--dest", downloads, f"torch==={TORCH}")
    need(has_cuda_build, f"PyPI's build of torch {TORCH}")
    call(venv / "bin/python", REPOSITORY / "tests/stand_in_torch/make.py", *downloads.iterdir())
    return venv


def check(artifact):
    found = statuses(artifact)
    assert {name: found[name] for name in MUST_PASS} == dict.fromkeys(MUST_PASS, "passed")


@pytest.mark.parametrize("arguments", TORCH_EXTENSIONS)
def test_a_torch_extension(hipbuild, fake_torch, arguments):
    artifact = hipbuild.wheel(*arguments.split(), "--python", fake_torch)
    check(artifact)
    assert ".torch.2.13." in artifact["version"]
    assert Path(artifact["indexes"][0]).parts[-3] == "rocm7.2-torch2.13"


@pytest.mark.parametrize("arguments", OTHERS)
def test_a_project_without_torch(hipbuild, arguments):
    check(hipbuild.wheel(*arguments.split()))
