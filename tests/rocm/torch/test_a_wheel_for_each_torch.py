"""One extension, built for two versions of a fake torch, and installed by two projects."""

import re
import shutil
from pathlib import Path

import pytest
from packaging.version import Version
from support.compiled import wheel_of
from support.habits import KERNEL, write
from support.uv_projects import PYPROJECT, UvProject, torch_files
from support.wheels import member

from hipbuild.rocm.torch.abi import abi_of

MAKEFILE = """\
TORCH = $(shell python -c "import torch, os; print(os.path.dirname(torch.__file__))")
all:
\thipcc -nogpuinc -shared -fPIC $(FLAGS) k.hip -L$(TORCH)/lib -lc10 -o tiny/libk.so
"""
C10 = 'namespace c10 { int size() { return 1; } }\nextern "C" int aoti_torch_size() { return 1; }'
TORCHES = 'torch = ["2.12", "2.13"]'
CALLS = {
    "c++": "namespace c10 { int size(); }\nint use() { return c10::size(); }",
    "stable": 'extern "C" int aoti_torch_size();\nint use() { return aoti_torch_size(); }',
}


@pytest.fixture
def torches(compiler, pypi, server, monkeypatch, cache):
    index, c10 = server.folder / "whl/rocm7.2", compiler.cpp("libc10.so", C10)
    (index / "torch").mkdir(parents=True)
    links = []
    for version in ("2.12.1+rocm7.2", "2.13.0+rocm7.2", "2.14.0+rocm7.2"):
        contents = torch_files(version, "7.2.1") | {"torch/lib/libc10.so": c10}
        wheel = wheel_of(index / f"torch/torch-{version}-py3-none-any.whl", contents)
        links.append(f'<a href="{wheel.name}">{wheel.name}</a>')
    write({"torch/index.html": "".join(links)}, index)
    monkeypatch.setenv("HIPBUILD_TORCH_INDEX", f"{server.url}/whl/rocm7.2")
    monkeypatch.setenv("HIPBUILD_WHEELHOUSE", str(Path("wheels").absolute()))
    return f"{server.url}/whl/rocm7.2"


def extension(plain, calls, flags=""):
    write({"Makefile": MAKEFILE, "k.hip": f"{KERNEL}{CALLS[calls]}\n"}, plain.folder)
    more = f'[requires]\ntorch = true\n[make]\nvariables.FLAGS = "{flags}"'
    return plain.recipe(more, device_code='["tiny/libk.so"]')


def project_on(release, index):
    source = '[tool.uv.sources]\ntorch = { index = "rocm" }\n'
    source += f'[[tool.uv.index]]\nname = "rocm"\nurl = "{index}"\nexplicit = true\n'
    write(
        {"pyproject.toml": PYPROJECT.replace('"peft"', f'"torch=={release}.*"') + source}, release
    )
    project = UvProject(Path(release).absolute())
    project.uv("lock")
    return project


def test_each_project_gets_the_wheel_for_its_torch(hipbuild, plain, torches, add):
    extension(plain, "c++")
    write({"hipbuild.toml": 'arch = "gfx90a"\n[[build]]\nrecipe = "tiny.toml"\n' + TORCHES})
    assert "hipbuild fetch" in hipbuild.fails(3, "build", "--dry-run")["hint"]
    built = dict(zip(("2.12", "2.13"), hipbuild.ok("build")["artifacts"], strict=True))
    assert "this build is not current" not in hipbuild.last.err
    add("plain-1.0", "gfx90a")
    add("pure-1.0", None, "--arch=gfx90a", tag="py3-none-any")
    assert {row["state"] for row in hipbuild.ok("index", "list")["artifacts"]} == {"current"}
    assert hipbuild.ok("index", "check")["faults"] == []

    for release, artifact in built.items():
        assert re.fullmatch(rf"1.0\+rocm.7.2.torch.{release}.gfx90a.h\w{{8}}", artifact["version"])
        (index,) = map(Path, artifact["indexes"])
        assert index == Path(f"wheels/rocm7.2-torch{release}/gfx90a/simple").absolute()
        assert {page.parent.name for page in index.glob("*/index.html")} == {
            "tiny",
            "plain",
            "pure",
        }
        project = project_on(release, torches)
        via = "index" if release == "2.12" else "path"
        hipbuild.ok("use", "tiny", "--project", project.folder, "--arch=gfx90a", "--via", via)
        assert project.locked["tiny"] == artifact["version"]

    newer = project_on("2.14", torches)
    error = hipbuild.fails(3, "use", "tiny", "--project", newer.folder, "--arch=gfx90a")
    assert "it requires torch==2.13.*, but the project has torch 2.14.0" in error["detail"]
    build = f"tiny.toml --arch gfx90a --python {newer.folder}"
    assert "uv sync --project 2.14 && hipbuild wheel " in error["hint"]
    assert build in error["hint"]

    shutil.rmtree("wheels/rocm7.2-torch2.12")
    hipbuild.ok("index", "check", "--repair")
    assert Path("wheels/rocm7.2-torch2.12/gfx90a/simple/plain/index.html").exists()
    copy = hipbuild.ok("index", "add", built["2.13"]["path"], "--wheelhouse=other")["artifacts"][0]
    assert copy["indexes"] == ["rocm7.2-torch2.13/gfx90a"]


def test_a_stable_abi_wheel_requires_a_minimum_torch_version(hipbuild, plain, torches):
    recipe = extension(plain, "stable", "-DTORCH_TARGET_VERSION=0x020a000000000000")
    artifact = hipbuild.wheel(recipe, "--torch", "2.13")
    assert b"Requires-Dist: torch>=2.10\n" in member(artifact, "METADATA")
    project = project_on("2.14", torches)
    hipbuild.ok("use", "tiny", "--project", project.folder, "--arch=gfx90a")
    assert project.locked["tiny"] == artifact["version"]


@pytest.mark.parametrize(
    ("built_with", "imported", "requirement"),
    [
        ("2.13", ["aoti_torch_get_dim", "torch_call_dispatcher", "_Znwm"], "torch>=2.13"),
        (
            "2.13",
            ["aoti_torch_get_dim", "_ZN3c106detail14torchCheckFailEPKcS2_jS2_"],
            "torch==2.13.*",
        ),
        ("2.13", ["aoti_torch_get_dim", "THPVariableClass"], "torch==2.13.*"),
        ("2.13", ["hipLaunchKernel"], "torch==2.13.*"),
        ("2.8", ["aoti_torch_get_dim"], "torch==2.8.*"),
    ],
)
def test_the_stable_abi_is_detected_from_symbols(built_with, imported, requirement):
    assert abi_of(Version(built_with), imported, []).requirement == requirement


@pytest.mark.parametrize(("release", "status"), [("2.9", 3), ("latest", 2)])
def test_an_unavailable_torch_is_an_error(hipbuild, plain, torches, cache, release, status):
    hipbuild.wheel_fails(status, plain.recipe(), "--torch", release)
    assert not [path for path in cache.glob("private/torches/*") if path.is_dir()]
