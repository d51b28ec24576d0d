"""End-to-end tests from `hipbuild wheel` to `uv run`, with real uv, git and HIP wheels."""

import shutil
import sys
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path

import pytest
from support.command import call, commit_all
from support.servers import hipbuild_serving

pytestmark = pytest.mark.heavy

BUILD = "tiny.__file__ and __import__('importlib.metadata').metadata.version('tiny')"


def clone_of(project, directory):
    commit_all(project.folder)
    call("git", "clone", project.folder, directory)
    return replace(project, folder=directory)


@pytest.mark.parametrize(
    "transport",
    [
        pytest.param("path", marks=pytest.mark.quick),
        pytest.param("index", marks=pytest.mark.slow),
        "http",
    ],
)
def test_a_clone_installs_the_wheel_and_rocm_torch_from_an_index(
    hipbuild, hip_project, project, torch_index, publish_to_pypi, tmp_path, transport
):
    publish_to_pypi("peft", "1.1", "tiny", "torch", "timm")
    wheelhouse = tmp_path / "shared wheels" if transport != "path" else Path("wheels")
    built = hipbuild.wheel(hip_project.recipe(), "--wheelhouse", wheelhouse, arch="MI210")
    with (
        hipbuild_serving(wheelhouse) if transport == "http" else nullcontext(wheelhouse) as location
    ):
        via = "path" if transport == "path" else "index"
        command = [
            "use",
            "tiny",
            "--torch-index",
            torch_index,
            "--via",
            via,
            "--wheelhouse",
            location,
        ]
        assert hipbuild.ok(*command)["used"]["cuda"] == []
        assert "warning" not in hipbuild.last.err
        assert project.locked == {
            "research": "0.1",
            "tiny": built["version"],
            "torch": "2.11.0+rocm7.2",
            "torchvision": "0.26.0+rocm7.2",
            "triton-rocm": "3.6.0",
            "peft": "1.1",
            "timm": "1.0",
            "numpy": "2",
        }
        before = project.state
        assert hipbuild(*command).out.endswith("nothing to change\n")
        assert project.state == before

        clone = clone_of(project, tmp_path / "else/where")
        assert clone.value(BUILD, "--locked") == built["version"]
        assert clone.value("triton.VERSION") == "triton-rocm 3.6.0"
        clone.uv("add", "xformers", "--upgrade")
        assert (clone.value(BUILD), clone.value("torch.version.hip")) == (built["version"], "7.2.1")


@pytest.mark.parametrize("transport", ["path", "http"])
def test_site_torch_survives_recreating_the_venv(
    hipbuild, hip_project, project, site_module, publish_to_pypi, monkeypatch, transport
):
    publish_to_pypi("peft", "1.1", "tiny", "torch")
    project.uv("sync")
    site = site_module()
    built = hipbuild.wheel(hip_project.recipe())
    assert "torch 2.7.1+rocm7.2" in hipbuild.last.err
    with hipbuild_serving("wheels") if transport == "http" else nullcontext("wheels") as location:
        hipbuild.ok("use", "tiny", "--site-torch", "--wheelhouse", location)
    assert "contains a torch that shadows the site's" in hipbuild.last.err
    assert hipbuild.ok("use", "--site-torch")["used"]["diff"] == ""

    monkeypatch.delenv("PYTHONPATH")
    shutil.rmtree(".venv")
    project.uv("add", "timm", "torch")
    assert not {"torch", "triton", "numpy", "nvidia-cublas-cu13"} & project.locked.keys()
    assert project.value("torch.__file__") == str(site / "torch/__init__.py")
    assert {project.value(f"{name}.VERSION") for name in ("triton", "numpy")} == {"of the site"}
    assert project.value(BUILD) == built["version"]


@pytest.mark.parametrize("transport", ["path", "index", "http"])
def test_a_rebuild_reaches_the_venv_and_an_old_lock_still_installs(
    hipbuild, plain, project, tmp_path, transport
):
    def build(greeting, *flags):
        tables = plain.patch(greeting) + "[options.trial]\ndefault = false\n"
        return hipbuild.wheel(plain.recipe(tables), *flags, "--wheelhouse", tmp_path / "wheelhouse")

    def after_use(*flags):
        hipbuild.ok("use", *flags, *(["--wheelhouse", location] if transport == "path" else []))
        return project.value("tiny.GREETING")

    build("a")
    with (
        hipbuild_serving(tmp_path / "wheelhouse")
        if transport == "http"
        else nullcontext(tmp_path / "wheelhouse") as location
    ):
        via = "path" if transport == "path" else "index"
        assert after_use("tiny", "--via", via, "--wheelhouse", location) == "a"
        old = clone_of(project, tmp_path / "old")
        second = build("b")
        assert after_use("tiny") == "a"
        assert f"use --upgrade to get {second['version']}" in hipbuild.last.err
        assert after_use("--upgrade") == "b"
        assert old.value("tiny.GREETING", "--locked", "--no-cache") == "a"
        build("a")
        trial = build("c", "-o", "trial=on")
        assert after_use("--upgrade") == "a"
        assert after_use(f"tiny=={trial['version']}") == "c"


@pytest.mark.parametrize("via", ["path", "index"])
def test_one_lock_file_supports_two_pythons(hipbuild, plain, project, other_python, via):
    suffix = "from importlib.machinery import *; print(EXTENSION_SUFFIXES[0])"
    script = f"touch tiny/module$(python -c '{suffix}')"
    recipe = plain.recipe(f'[wheel]\nenv.TINY_SCRIPT = "{script}"')
    pythons = (sys.executable, other_python)
    first, second = (hipbuild.wheel(recipe, "--python", python) for python in pythons)
    assert first["path"] != second["path"]
    hipbuild.ok("use", "tiny", "--via", via)
    assert hipbuild.ok("use", "tiny", "--python", other_python)["used"]["diff"] == ""
    is_own = (
        "tiny.__file__ and __import__('importlib.util').util.find_spec('tiny.module') is not None"
    )
    for python in pythons:
        assert project.value(is_own, "--locked", "--python", python) == "True"
