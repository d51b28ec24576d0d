"""`use` with pip's requirements files, `uv export`, conda and pixi."""

import codecs
import os
import sys
from pathlib import Path

import pytest
from support.command import call
from support.habits import write
from support.needs import program
from support.shapes import WHEEL
from support.uv_projects import publish

USE = ("use", "saxpy", "--arch=gfx90a")
REPORT = "import saxpy, torch; print(saxpy.VERSION, torch.__version__)"
ORIGINAL_PATH = os.environ["PATH"]
EXPECTED = f"{WHEEL} 2.10.0+rocm7.2\n"


@pytest.fixture
def rocm_torch(shapes, pypi, monkeypatch):
    publish(pypi, "saxpy", "9")
    monkeypatch.setenv("PIP_INDEX_URL", f"{shapes.url}/simple")
    monkeypatch.setenv("HIPBUILD_PYTHON", sys.executable)
    return ("--torch-index", f"{shapes.url}/whl/rocm7.2")


def after_pip(file, cwd="."):
    site = Path("site").absolute()
    call(sys.executable, "-m", "pip", "install", "--upgrade", "--target", site, "-r", file, cwd=cwd)
    return call(sys.executable, "-c", REPORT, cwd=site)


@pytest.mark.parametrize("via", ["path", "index"])
def test_encodings_and_line_endings_are_preserved(hipbuild, shapes, rocm_torch, via):
    shapes.project.file.unlink()
    files = {
        "requirements.txt": codecs.BOM_UTF8 + b"# ours\r\n-r deps/base.txt\r\nnumpy",
        "deps/base.txt": "SaxPy >= 0.5  # fast\ntorch\\\n  >=2.9\nsaxpy; os_name == 'nt'\n".encode(
            "utf-16"
        ),
    }
    write(files)
    result = hipbuild(*USE, *rocm_torch, "--via", via)
    assert result.out.endswith("pip install -r requirements.txt\n"), result.err
    assert after_pip(Path("requirements.txt").absolute(), cwd="/") == EXPECTED
    assert hipbuild.ok(*USE, *rocm_torch)["used"]["diff"] == ""
    assert b"\n" not in Path("requirements.txt").read_bytes().replace(b"\r\n", b"")
    hipbuild.ok("use", "--remove")
    assert Path("requirements.txt").read_bytes() == files["requirements.txt"]
    assert Path("deps/base.txt").read_bytes() == files["deps/base.txt"]


def test_pypi_torch_is_an_error_if_the_wheel_requires_torch(hipbuild, shapes, rocm_torch, add):
    add("needy-1+a", "gfx90a", metadata="Requires-Dist: torch\n")
    write({"gpu.txt": "numpy\n"})
    assert hipbuild.fails(2, "use", "needy", "--project=gpu.txt")["code"] == "no-rocm-torch"
    assert Path("gpu.txt").read_text() == "numpy\n"


@pytest.mark.parametrize("via", ["path", "index"])
def test_what_uv_exports_is_installed_by_pip(hipbuild, shapes, rocm_torch, via, monkeypatch):
    shapes.take("extra-per-backend")
    used = hipbuild.ok(*USE, *rocm_torch, "--via", via)["used"]
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}:{os.environ['PATH']}")
    monkeypatch.setenv("PWD", str(Path.cwd()))
    call("sh", "-c", used["export"])
    assert after_pip("requirements.txt") == EXPECTED


@pytest.mark.slow
@pytest.mark.parametrize("manager", ["micromamba", "pixi"])
def test_conda_and_pixi_install_the_printed_lines(
    hipbuild, shapes, rocm_torch, manager, monkeypatch
):
    monkeypatch.setenv("PATH", ORIGINAL_PATH)
    shapes.project.file.unlink()
    python = "{}.{}".format(*sys.version_info)
    if manager == "pixi":
        file, head = Path("pixi.toml"), '[workspace]\nchannels = ["conda-forge"]\n'
        Path("names.json").write_text("{}")  # Otherwise pixi downloads this mapping.
        head += 'conda-pypi-map = { conda-forge = "names.json" }\n'
        head += f'platforms = ["linux-64"]\n[dependencies]\npython = "{python}.*"\n'
    else:
        file, head = Path("environment.yml"), "channels: [conda-forge]\n"
    file.write_text(head)
    lines = hipbuild(*USE, *rocm_torch).out
    assert file.read_text() == head
    file.write_text(head + lines.replace("  - pip\n", f"  - python={python}\n  - pip\n"))
    if manager == "pixi":
        assert call(program("pixi"), "run", "python", "-c", REPORT, env=os.environ) == EXPECTED
    else:
        call(program("micromamba"), "create", "-y", "-p", "./env", "-f", file)
        assert call("env/bin/python", "-c", REPORT) == EXPECTED


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("environment.yml", "      - torch==2.10.0+rocm7.2\n"),
        ("pixi.toml", 'torch = {version = "==2.10.0+rocm7.2", index = "http'),
    ],
)
def test_conda_and_pixi_files_are_not_edited(hipbuild, shapes, rocm_torch, name, expected):
    Path(name).touch()
    before = shapes.project.state
    result = hipbuild(*USE, *rocm_torch, "--project", name)
    assert (expected in result.out, WHEEL in result.out, shapes.project.state) == (
        True,
        True,
        before,
    )
