"""A fake ROCm torch, with real headers and the real `cpp_extension`. It takes minutes to make."""

import os
import sys
from functools import partial

import pytest

from support.command import REPOSITORY, call
from support.needs import need, succeeds

TORCH = "2.13.0"


@pytest.fixture(scope="session")
def fake_torch(tmp_path_factory):
    venv, downloads = map(tmp_path_factory.mktemp, ("torch", "downloads"))
    call(sys.executable, "-m", "venv", venv)
    pip = partial(succeeds, venv / "bin/pip", env=os.environ)
    need(pip("install", f"torch=={TORCH}+cpu"), f"an index with the CPU build of torch {TORCH}")
    has_cuda_build = pip("download", "--no-deps", "--dest", downloads, f"torch==={TORCH}")
    need(has_cuda_build, f"PyPI's build of torch {TORCH}")
    call(venv / "bin/python", REPOSITORY / "tests/stand_in_torch/make.py", *downloads.iterdir())
    return venv
