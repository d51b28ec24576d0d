"""`recipe new`. Each draft is built as it stands."""

import shutil
from pathlib import Path

import pytest
from support.command import REPOSITORY
from support.project import PROJECTS
from support.stand_ins import python_with_torch
from support.wheels import llvm_targets, make_wheel, manifest, member, unpacked

from hipbuild.base.toml import parse_toml


@pytest.mark.parametrize(
    ("unused", "without"),
    [("Makefile", ""), ("CMakeLists.txt", ""), ("CMakeLists.txt", "install: ")],
    ids=["cmake", "make install", "make"],
)
def test_a_program(hipbuild, tool, rocm, tmp_path, unused, without):
    (tool / unused).unlink()
    if without:
        (tool / "Makefile").write_text((tool / "Makefile").read_text().partition(without)[0])
    path = hipbuild.ok("recipe", "new", tool, "--output", "my recipes/é.toml")["path"]
    top = unpacked(hipbuild.binary(path, arch="gfx1100"), tmp_path / "out")
    code = next(top.glob("lib/*.so"), top / "bin/tool")
    assert llvm_targets(rocm, code.read_bytes()) == ["gfx1100"]


def test_scikit_build_core(hipbuild, rocm):
    shutil.copytree(REPOSITORY / "examples/saxpy", "checkout")
    assert hipbuild.ok("recipe", "new", "checkout", "--dry-run")["text"].startswith("schema = 1")
    assert Path(hipbuild.ok("recipe", "new", "checkout")["path"]).name == "saxpy.toml"
    assert llvm_targets(rocm, member(hipbuild.wheel("saxpy.toml"), ".so")) == ["gfx90a"]
    assert hipbuild.fails(2, "recipe", "new", "checkout")["code"] == "name-clash"


def test_a_torch_extension_with_a_requirement_from_a_named_index(
    hipbuild, compiler, rocm, tmp_path, server
):
    python = python_with_torch(tmp_path / "venv", "7.2", "2.9.1+rocm7.2")
    torch = next(python.parents[1].glob("lib/*/*/torch"))
    (torch / "__init__.py").write_text("")
    for folder, file in (
        ("utils", REPOSITORY / "tests/support/cpp_extension.py"),
        ("lib", compiler.cpp("libc10.so", "")),
    ):
        (torch / folder).mkdir()
        shutil.copy(file, torch / folder)
    make_wheel(server.folder / "house", "house-style", "1", {"house_style.py": 'VERSION = "3.0"'})

    hipbuild.ok("recipe", "new", PROJECTS / "extension", "--index", "house")
    assert hipbuild.wheel_fails(2, "extension.toml", "--python", python)["code"] == "unknown-index"
    Path("uv.toml").write_text(
        f'[[index]]\nname = "house"\nurl = "{server.url}/house"\nexplicit = true'
    )
    artifact = hipbuild.wheel("extension.toml", "--python", python)
    assert artifact["version"].startswith("3.0+rocm")
    assert b"Requires-Dist: torch==2.9.*" in member(artifact, "METADATA")
    assert llvm_targets(rocm, member(artifact, ".so")) == ["gfx90a"]
    assert manifest(artifact)["variant"]["torch"] == "2.9.1+rocm7.2"


def test_what_is_read_from_a_project(hipbuild):
    draft = parse_toml(hipbuild.ok("recipe", "new", PROJECTS / "collectives", "--dry-run")["text"])
    assert draft["requires"]["components"] == ["hipify", "rccl", "rocm-cmake"]
    assert draft["cmake"]["define"] == {"CMAKE_CXX_COMPILER": "{clang}"}
    assert "fill in binary.files" in hipbuild.last.err
    assert hipbuild.fails(2, "recipe", "new", ".")["code"] == "unknown-project"
    assert hipbuild.fails(2, "recipe", "new", "nowhere")["code"] == "bad-path"


def drafted(hipbuild, name, text):
    Path("p").mkdir(exist_ok=True)
    Path("p", name).write_text(text)
    return parse_toml(hipbuild.ok("recipe", "new", "p", "--dry-run")["text"])


def test_a_switch_that_turns_hip_off_is_drafted_as_false(hipbuild):
    expected = {"DISABLE_HIP": False, "X_NO_ROCM": False, "NANO_HIP": True, "WITH_HIP": True}
    text = "".join(f'option({name} "" OFF)\n' for name in expected)
    assert drafted(hipbuild, "CMakeLists.txt", text)["cmake"]["define"] == expected


@pytest.mark.parametrize(
    ("rules", "value"),
    [
        ('set_property(CACHE X_BACKEND PROPERTY STRINGS\n "OFF" "CUDA" "ROCM")', "ROCM"),
        ("if(X_BACKEND STREQUAL X_CUDA)\nelseif(X_BACKEND STREQUAL X_HIP)\nendif()", "X_HIP"),
    ],
)
def test_a_backend_that_is_chosen_by_a_string(hipbuild, rules, value):
    text = f'set(X_BACKEND "OFF" CACHE STRING "which")\n{rules}\n'
    assert drafted(hipbuild, "CMakeLists.txt", text)["cmake"]["define"] == {"X_BACKEND": value}


def test_a_gate_before_a_torch_extensions_kernels(hipbuild):
    reads = "".join(f'os.getenv("{name}")\n' for name in ("X_BUILD_OLD_CUDA", "X_BUILD_NO_CUDA"))
    draft = drafted(hipbuild, "setup.py", f"import torch.utils.cpp_extension\n{reads}")
    assert draft["wheel"]["env"] == {"X_BUILD_OLD_CUDA": "1"}


def test_kernels_that_are_text_for_hiprtc(hipbuild):
    drafted(hipbuild, "CMakeLists.txt", "find_package(hip)")
    assert drafted(hipbuild, "a.cpp", "#include <hip/hiprtc.h>")["verify"]["device-code"] == "jit"
    assert drafted(hipbuild, "b.hip", "")["verify"]["device-code"] == ["*"]


def test_targets_in_one_flag_are_joined_with_commas(hipbuild):
    text = "A = gfx906\nB = gfx906\nx:\n\tcc --offload-arch=$(A) $(B:%=--offload-arch=%) -o x\n"
    variables = drafted(hipbuild, "Makefile", text)["make"]["variables"]
    assert variables == {"A": "{targets:comma}", "B": "{targets:space}"}


def test_a_pyproject_with_no_build_system(hipbuild):
    assert drafted(hipbuild, "pyproject.toml", '[project]\nname = "x"')["kind"] == "wheel"
    assert drafted(hipbuild, "Makefile", "x:\n\tcc -o x\n")["kind"] == "binary"
