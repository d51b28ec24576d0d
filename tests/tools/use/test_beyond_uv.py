"""pip's requirements files, `uv export`, and the lines for conda and pixi."""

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
MACHINES_PATH = os.environ["PATH"]
RIGHT = f"{WHEEL} 2.10.0+rocm7.2\n"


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
def test_a_file_as_people_save_it(hipbuild, shapes, rocm_torch, via):
    shapes.project.file.unlink()
    files = {
        "requirements.txt": codecs.BOM_UTF8 + b"# ours\r\n-r deps/base.txt\r\nnumpy",
        "deps/base.txt": "SaxPy >= 0.5  # fast\ntorch\\\n  >=2.9\nsaxpy; os_name == 'nt'\n".encode(
            "utf-16"
        ),
    }
    write(files)
    ran = hipbuild(*USE, *rocm_torch, "--via", via)
    assert ran.out.endswith("pip install -r requirements.txt\n"), ran.err
    assert after_pip(Path("requirements.txt").absolute(), cwd="/") == RIGHT
    assert hipbuild.ok(*USE, *rocm_torch)["used"]["diff"] == ""
    assert b"\n" not in Path("requirements.txt").read_bytes().replace(b"\r\n", b"")
    hipbuild.ok("use", "--remove")
    assert Path("requirements.txt").read_bytes() == files["requirements.txt"]
    assert Path("deps/base.txt").read_bytes() == files["deps/base.txt"]


def test_pypis_torch_may_not_win(hipbuild, shapes, rocm_torch, add):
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
    assert after_pip("requirements.txt") == RIGHT


@pytest.mark.slow
@pytest.mark.parametrize("manager", ["micromamba", "pixi"])
def test_the_printed_lines(hipbuild, shapes, rocm_torch, manager, monkeypatch):
    monkeypatch.setenv("PATH", MACHINES_PATH)
    shapes.project.file.unlink()
    python = "{}.{}".format(*sys.version_info)
    if manager == "pixi":
        file, head = Path("pixi.toml"), '[workspace]\nchannels = ["conda-forge"]\n'
        Path("names.json").write_text("{}")  # Else pixi asks its makers' server for them.
        head += 'conda-pypi-map = { conda-forge = "names.json" }\n'
        head += f'platforms = ["linux-64"]\n[dependencies]\npython = "{python}.*"\n'
    else:
        file, head = Path("environment.yml"), "channels: [conda-forge]\n"
    file.write_text(head)
    lines = hipbuild(*USE, *rocm_torch).out
    assert file.read_text() == head
    file.write_text(head + lines.replace("  - pip\n", f"  - python={python}\n  - pip\n"))
    if manager == "pixi":
        assert call(program("pixi"), "run", "python", "-c", REPORT, env=os.environ) == RIGHT
    else:
        call(program("micromamba"), "create", "-y", "-p", "./env", "-f", file)
        assert call("env/bin/python", "-c", REPORT) == RIGHT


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
    ran = hipbuild(*USE, *rocm_torch, "--project", name)
    assert (expected in ran.out, WHEEL in ran.out, shapes.project.state) == (True, True, before)
