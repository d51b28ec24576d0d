"""The guide to CUDA extensions. Its examples need torch's real hipify, so they are slow."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from support.manual import examples
from support.project import PROJECTS

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("rocm")]

GSPLAT, ON_A_GPU, FOR_RADEON, FOR_INSTINCT = examples("guides/cuda-extension")
BUILT, OBSTACLES, REFUSAL = examples("guides/cuda-extension", "text")
LOOP, FIXED_LOOP = examples("guides/cuda-extension", "cpp")


@pytest.fixture
def run(fake_torch):
    """Run an example, and return its exit code and its output."""
    path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    environment = os.environ | {"PATH": path}
    Path(".venv").symlink_to(fake_torch)

    def run_example(script):
        command = ["bash", "-ec", script]
        result = subprocess.run(
            command, env=environment, capture_output=True, text=True, check=False
        )
        return result.returncode, result.stdout + result.stderr

    return run_example


def lines_missing_from(output, example):
    return [line for line in example.splitlines() if line.partition("…")[0] not in output]


def test_gsplat_builds_but_is_not_proved_without_a_gpu(run):
    status, output = run(GSPLAT)
    assert status == 0, output
    assert next(line for line in BUILT.splitlines() if "checks" in line) in output
    assert run(ON_A_GPU)[0] == 5


def test_the_obstacles_the_refusal_and_both_ways_past_it(run):
    sources = shutil.copytree(PROJECTS / "cuda-extension", Path("my-extension")) / "csrc"
    assert lines_missing_from(run(FOR_RADEON)[1], OBSTACLES) == []

    (sources / "fast.cu").unlink()
    (sources / "trace.cu").unlink()
    assert lines_missing_from(run(FOR_INSTINCT)[1], REFUSAL) == []

    (vouch,) = examples("guides/cuda-extension", "toml")
    assert run("hipbuild recipe new ./my-extension --python .venv")[0] == 0
    recipe = Path("my-extension.toml")
    recipe.write_text(recipe.read_text() + vouch.replace("pack.cu", "sum.cu"))
    assert run(f"hipbuild wheel {recipe} --arch MI210 --python .venv")[0] == 0

    recipe.unlink()
    kernel = sources / "sum.cu"
    kernel.write_text(kernel.read_text().replace(LOOP, FIXED_LOOP))
    assert run(FOR_INSTINCT)[0] == 0
