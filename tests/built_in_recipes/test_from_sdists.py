"""The recipes whose real sdists take long to build. Each must pass all that needs no GPU."""

import os
import sys
from pathlib import Path

import pytest
from support.command import REPOSITORY, call
from support.gpus import statuses
from support.needs import need, succeeds

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("rocm")]

MUST_PASS = ("device-code", "targets", "kernels", "wheel", "libraries", "load", "virtual-gpu")


@pytest.fixture(scope="module")
def stand_in_torch(tmp_path_factory):
    venv = tmp_path_factory.mktemp("torch")
    call(sys.executable, "-m", "venv", venv)
    has_torch = succeeds(venv / "bin/pip", "install", "torch==2.13.0+cpu", env=os.environ)
    need(has_torch, "an index with the CPU build of torch 2.13.0")
    call(venv / "bin/python", REPOSITORY / "tests/stand_in_torch/make.py")
    return venv


def check(artifact):
    found = statuses(artifact)
    assert {name: found[name] for name in MUST_PASS} == dict.fromkeys(MUST_PASS, "passed")


@pytest.mark.parametrize("name", ["deepspeed", "torch-scatter", "causal-conv1d", "mamba-ssm"])
def test_a_torch_extension(hipbuild, stand_in_torch, name):
    artifact = hipbuild.wheel(name, "--python", stand_in_torch)
    check(artifact)
    assert ".torch.2.13." in artifact["version"]
    assert Path(artifact["indexes"][0]).parts[-3] == "rocm7.2-torch2.13"


@pytest.mark.parametrize("name", ["pywhispercpp", "stable-diffusion-cpp-python"])
def test_a_project_that_vendors_ggml(hipbuild, name):
    check(hipbuild.wheel(name))
