"""A torch build sees its targets through torch.cuda, whatever GPU the machine has."""

import json
import sys
from pathlib import Path

import pytest
from support.command import call
from support.habits import write
from support.stand_ins import python_with_torch
from support.wheels import member

from hipbuild.builder.steps.gpu_tools import show_targets_to_torch
from hipbuild.gpu.targets.target import Target

# As in the real torch, the functions call each other by their global names.
ANOTHER_GPU = """
from types import SimpleNamespace
def is_available(): return {is_available}
def device_count(): return 8
def get_device_properties(device=None): return SimpleNamespace(gcnArchName="gfx803", warp_size=1)
def get_device_capability(device=None): return 8, 0
def is_bf16_supported(): return is_available()
"""
ASKING = """
import importlib.util, json
assert importlib.util.find_spec("torch")
from torch import cuda
devices = [cuda.get_device_properties(f"cuda:{index}") for index in range(cuda.device_count())]
print(json.dumps([
    cuda.is_available() and cuda.is_bf16_supported(),
    [(each.gcnArchName, each.warp_size) for each in devices],
    cuda.get_device_capability(),
]))
"""


def write_torch(site, *, is_available):
    cuda = ANOTHER_GPU.format(is_available=is_available)
    write({"torch/__init__.py": "from . import cuda\n", "torch/cuda.py": cuda}, site)


@pytest.mark.parametrize(
    ("targets", "wavefronts", "capability"),
    [
        (["gfx1151"], [32], [11, 5]),
        (["gfx90a:xnack-", "gfx1030"], [64, 32], [9, 0]),
        (["gfx10-3-generic"], [32], [10, 3]),
    ],
)
def test_the_targets_replace_the_machines_gpus(tmp_path, targets, wavefronts, capability):
    write_torch(tmp_path, is_available=True)
    show_targets_to_torch([*map(Target.from_id, targets)], tmp_path)
    script = f"import site; site.addsitedir({str(tmp_path)!r})\n{ASKING}"
    devices = [list(pair) for pair in zip(targets, wavefronts, strict=True)]
    assert json.loads(call(sys.executable, "-c", script)) == [True, devices, capability]


@pytest.mark.usefixtures("rocm")
def test_a_build_sees_a_gpu_and_the_users_torch_does_not(hipbuild, plain):
    python = python_with_torch(Path("venv").absolute(), "7.2")
    write_torch(next(Path("venv").glob("lib/*/site-packages")), is_available=False)
    write({"ask.py": ASKING}, plain.folder)
    more = '[requires]\ntorch = true\n[wheel.env]\nTINY_SCRIPT = "python ask.py > tiny/seen.txt"'
    artifact = hipbuild.wheel(plain.recipe(more), "--python", python, arch="gfx942")
    assert json.loads(member(artifact, "seen.txt")) == [True, [["gfx942", 64]], [9, 4]]
    assert json.loads(call(python, "-c", ASKING))[0] is False


CUDA_ONLY_SCRIPT = """
import subprocess, torch
from torch.utils import cpp_extension
nvcc = subprocess.check_output([cpp_extension.CUDA_HOME + "/bin/nvcc", "-V"], text=True).split()
compiles = subprocess.call(["nvcc", "-c", "a.cu"]) == 0
print(nvcc[nvcc.index("release") + 1], torch.version.cuda, cpp_extension.version(), compiles)
"""


@pytest.mark.usefixtures("rocm")
def test_a_cuda_only_script_sees_a_toolkit_and_another_torch_is_reported(hipbuild, plain):
    python = python_with_torch(Path("venv").absolute(), "7.2")
    site = next(Path("venv").glob("lib/*/site-packages"))
    write_torch(site, is_available=False)
    extension = "import torch.version\nCUDA_HOME = None\ndef version(): return torch.version.cuda"
    write({"torch/utils/cpp_extension.py": extension}, site)
    write({"ask.py": CUDA_ONLY_SCRIPT}, plain.folder)
    plain.require("torch == 2.14.0", "torch>=2.1", "torch<2; python_version<'3'")
    more = "[requires]\ntorch = true\n[wheel]\nfake-cuda = true\n"
    more += 'env.TINY_SCRIPT = "python ask.py > tiny/seen.txt"'
    artifact = hipbuild.wheel(plain.recipe(more), "--python", python)
    assert member(artifact, "seen.txt").split() == [b"12.8,", b"12.8", b"None", b"False"]
    assert hipbuild.last.err.count("requires torch") == 1
    assert (
        "requires torch==2.14.0 to build, but is being built with torch 2.7.0" in hipbuild.last.err
    )
