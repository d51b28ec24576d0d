"""Fixtures: a uv project, and fakes of PyPI, PyTorch's index and a site's torch module."""

import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest

from hipbuild.base.bundled_programs import bundled
from hipbuild.base.toml import parse_toml
from support.command import call
from support.needs import need
from support.wheels import make_wheel

PYENV = Path(os.environ.get("PYENV_ROOT", Path.home() / ".pyenv"))

PYPROJECT = """\
# My research
[project]
name = "research"
version = "0.1"
requires-python = ">=3.10"
dependencies = [
    # For LoRA
    "peft",  # keep
]

[tool.ruff]
line-length = 99
"""


def torch_files(version, hip):
    return {
        "torch/__init__.py": "from .version import __version__\n",
        "torch/version.py": f"__version__ = {version!r}\nhip = {hip!r}\n",
    }


def publish(index, name, version, *requires):
    module = "triton" if "triton" in name else name.replace("-", "_")
    files = {f"{module}/__init__.py": f"__version__ = VERSION = {f'{name} {version}'!r}\n"}
    if name == "torch":
        files = torch_files(
            version, f"{version.partition('rocm')[2]}.1" if "rocm" in version else None
        )
    make_wheel(index, name, version, files, "".join(f"Requires-Dist: {r}\n" for r in requires))


@dataclass
class UvProject:
    folder: Path

    @property
    def file(self):
        return self.folder / "pyproject.toml"

    @property
    def table(self):
        return parse_toml(self.file.read_text(encoding="utf-8-sig"))

    @property
    def locked(self):
        packages = parse_toml((self.folder / "uv.lock").read_text())["package"]
        return {package["name"]: package["version"] for package in packages}

    @property
    def state(self):
        paths = [*self.folder.iterdir(), *self.folder.glob("vendor/*")]
        return {path.name: path.is_file() and path.read_bytes() for path in paths}

    def uv(self, *arguments, **variables):
        return call(bundled("uv"), *arguments, cwd=self.folder, env=os.environ | variables)

    def uv_stderr(self, *arguments):
        """Run uv and return its stderr, where it lists the packages."""
        options = {"cwd": self.folder, "capture_output": True, "text": True}
        result = subprocess.run([bundled("uv"), *arguments], check=False, **options)
        assert result.returncode == 0, result.stderr
        return result.stderr

    def value(self, expression, *flags, **variables):
        """Evaluate an expression with `uv run`, after importing the module that it starts with."""
        code = f"import {expression.partition('.')[0]}; print({expression})"
        return self.uv("run", *flags, "python", "-c", code, **variables).strip()


@pytest.fixture
def pypi(server, no_index_settings, tmp_path, monkeypatch):
    """A fake PyPI with a CUDA torch, and a `tiny` that is newer than any that the tests build."""
    index = server.folder / "simple"
    publish(index, "torch", "2.12.0", "nvidia-cublas-cu13", "triton==3.7")
    publish(index, "peft", "1.0", "tiny")
    publish(index, "timm", "1.0", "torchvision", "triton", "numpy")
    publish(index, "torchvision", "0.27.0", "torch")
    publish(index, "xformers", "0.1", "torch")
    for name, version in {
        "nvidia-cublas-cu13": "13",
        "triton": "3.7",
        "tiny": "9",
        "numpy": "2",
    }.items():
        publish(index, name, version)
    monkeypatch.setenv("UV_DEFAULT_INDEX", f"{server.url}/simple")
    monkeypatch.setenv("UV_CACHE_DIR", str(tmp_path / "uv-cache"))
    monkeypatch.setenv("UV_PYTHON_DOWNLOADS", "never")
    monkeypatch.setenv("PATH", f"{Path(sys._base_executable).parent}:/usr/bin:/bin")
    monkeypatch.delenv("HIPBUILD_PYTHON")
    return index


@pytest.fixture
def torch_index(pypi, server):
    """A fake PyTorch index. No torch accepts its newest Triton, and its oldest torch needs none."""
    index = server.folder / "whl/rocm7.2"
    publish(index, "torch", "2.0.0+rocm7.2")
    publish(index, "torch", "2.10.0+rocm7.2", "pytorch-triton-rocm==3.5.0")
    publish(index, "torch", "2.11.0+rocm7.2", "triton-rocm==3.6.0")
    publish(index, "pytorch-triton-rocm", "3.5.0")
    publish(index, "triton-rocm", "3.6.0")
    publish(index, "triton-rocm", "3.8.0")
    publish(index, "torchvision", "0.26.0+rocm7.2", "torch==2.11.0")
    return f"{server.url}/whl/rocm7.2"


@pytest.fixture
def project(pypi):
    project = UvProject(Path.cwd())
    Path("hipbuild.toml").unlink()
    project.file.write_text(PYPROJECT)
    Path(".gitignore").write_text("wheels/\n.venv*\n")
    return project


@pytest.fixture
def site_module(pypi, tmp_path, monkeypatch):
    """Return a function that imitates `module load py-torch` and returns its site-packages."""

    def load():
        directory = tmp_path / "apps/py-törch/site-packages"
        files = torch_files("2.7.1+rocm7.2", "7.2.1") | {
            "triton/__init__.py": "VERSION = 'of the site'\n",
            "numpy/__init__.py": "VERSION = 'of the site'\n",
            "pytorch_triton_rocm-3.3.dist-info/METADATA": "",
        }
        for name, text in files.items():
            (directory / name).parent.mkdir(parents=True, exist_ok=True)
            (directory / name).write_text(text)
        monkeypatch.setenv("PYTHONPATH", str(directory))
        return directory

    return load


@pytest.fixture
def publish_to_pypi(pypi):
    return lambda *arguments: publish(pypi, *arguments)


@pytest.fixture(scope="session")
def other_python():
    """A Python whose minor version differs from the one that runs the tests."""
    directories = (*sorted(PYENV.glob("versions/3.1*/bin")), *map(Path, os.get_exec_path()))
    names = [f"python3.{minor}" for minor in range(10, 16) if minor != sys.version_info.minor]
    paths = (
        directory / name
        for directory in directories
        if "shims" not in directory.parts
        for name in names
    )
    python = next(filter(Path.exists, paths), None)
    need(python, "a second Python from 3.10 on")
    return python
