"""`recipe new`. The drafts must build without changes."""

import json
import shutil
from pathlib import Path

import pytest
from support.command import REPOSITORY
from support.habits import write
from support.project import PROJECTS
from support.stand_ins import python_with_torch
from support.wheels import llvm_targets, make_wheel, manifest, member, unpacked

from hipbuild.base.toml import parse_toml


@pytest.mark.parametrize(
    ("unused", "without"),
    [("Makefile", ""), ("CMakeLists.txt", ""), ("CMakeLists.txt", "install: ")],
    ids=["cmake", "make install", "make"],
)
def test_a_drafted_program_builds(hipbuild, tool, rocm, tmp_path, unused, without):
    (tool / unused).unlink()
    if without:
        (tool / "Makefile").write_text((tool / "Makefile").read_text().partition(without)[0])
    path = hipbuild.ok("recipe", "new", tool, "--output", "my recipes/é.toml")["path"]
    top = unpacked(hipbuild.binary(path, arch="gfx1100"), tmp_path / "out")
    code = next(top.glob("lib/*.so"), top / "bin/tool")
    assert llvm_targets(rocm, code.read_bytes()) == ["gfx1100"]


def test_a_drafted_scikit_build_core_project_builds(hipbuild, rocm):
    shutil.copytree(REPOSITORY / "examples/saxpy", "checkout")
    assert hipbuild.ok("recipe", "new", "checkout", "--dry-run")["text"].startswith("schema = 1")
    assert Path(hipbuild.ok("recipe", "new", "checkout")["path"]).name == "saxpy.toml"
    assert llvm_targets(rocm, member(hipbuild.wheel("saxpy.toml"), ".so")) == ["gfx90a"]
    assert hipbuild.fails(2, "recipe", "new", "checkout")["code"] == "name-clash"


def test_a_torch_extension_gets_a_requirement_from_a_named_index(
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


def test_components_and_the_compiler_are_read_from_cmake_files(hipbuild):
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
def test_a_string_that_chooses_the_backend_is_set_to_hip(hipbuild, rules, value):
    text = f'set(X_BACKEND "OFF" CACHE STRING "which")\n{rules}\n'
    assert drafted(hipbuild, "CMakeLists.txt", text)["cmake"]["define"] == {"X_BACKEND": value}


def test_a_torch_extensions_cuda_switch_is_enabled(hipbuild):
    reads = "".join(f'os.getenv("{name}")\n' for name in ("X_BUILD_OLD_CUDA", "X_BUILD_NO_CUDA"))
    draft = drafted(hipbuild, "setup.py", f"import torch.utils.cpp_extension\n{reads}")
    assert draft["wheel"]["env"] == {"X_BUILD_OLD_CUDA": "1"}


def test_a_hiprtc_project_requires_rocm_but_no_device_code(hipbuild):
    drafted(hipbuild, "CMakeLists.txt", "find_package(hip)")
    draft = drafted(hipbuild, "a.cpp", "#include <hip/hiprtc.h>")
    assert draft["verify"]["device-code"] == "jit"
    assert draft["requires"]["hip"]
    assert drafted(hipbuild, "b.hip", "")["verify"]["device-code"] == ["*"]


def test_targets_in_one_flag_are_joined_with_commas(hipbuild):
    text = "A = gfx906\nB = gfx906\nx:\n\tcc --offload-arch=$(A) $(B:%=--offload-arch=%) -o x\n"
    variables = drafted(hipbuild, "Makefile", text)["make"]["variables"]
    assert variables == {"A": "{targets:comma}", "B": "{targets:space}"}


def test_a_pyproject_without_a_build_system_yields_to_a_makefile(hipbuild):
    assert drafted(hipbuild, "pyproject.toml", '[project]\nname = "x"')["kind"] == "wheel"
    assert drafted(hipbuild, "Makefile", "x:\n\tcc -o x\n")["kind"] == "binary"


@pytest.mark.parametrize(
    ("script", "expected"),
    [
        ('_get_env_bool("X_INSTALL_USE_HIP", env)', {"X_INSTALL_USE_HIP": "1"}),
        ('if "WITH_ROCM" in os.environ: pass', {"WITH_ROCM": "1"}),
        ('hip = os.getenv("USE_HIP", "OFF") == "ON"', {"USE_HIP": "ON"}),
        ('os.getenv("USE_HIP", "").lower() in ("true", "yes")', {"USE_HIP": "true"}),
        ('gpu = os.getenv("X_DEVICE", "cuda")\nif gpu == "rocm": pass', {"X_DEVICE": "rocm"}),
        ('os.environ.get("ROCM_VERSION", None)', {"ROCM_VERSION": "{runtime-hip}"}),
        ('os.getenv("NO_USE_HIP"); os.getenv("FORCE_CUDA"); macros = [("USE_ROCM", 1)]', None),
    ],
)
def test_switches_are_found_in_the_modules_that_setup_py_imports(hipbuild, script, expected):
    helpers = {"__init__.py": "from . import context", "context.py": script}
    write(helpers | {"unused.py": 'os.getenv("UNUSED_USE_HIP")'}, "p/install/builder")
    setup = 'sys.path.append(os.path.join(root, "install"))\nimport builder'
    assert drafted(hipbuild, "setup.py", setup).get("wheel", {}).get("env") == expected


@pytest.mark.parametrize(
    ("script", "expected"),
    [
        ("from pkg_resources import parse_version", ["setuptools<70"]),
        ("import numpy as np, unheard_of\ndef f():\n  import yaml", ["numpy", "pyyaml"]),
        ("try:\n  import psutil\nexcept ImportError:\n  pass", None),
        ("try:\n  import psutil\nexcept ImportError:\n  sys.exit(1)", ["psutil"]),
        ("from Cython.Build import cythonize", None),
        ("print 'Python 2'", None),
    ],
)
def test_well_known_imports_that_are_not_declared_become_requirements(hipbuild, script, expected):
    drafted(hipbuild, "pyproject.toml", '[build-system]\nrequires = ["Cython >= 3"]')
    assert drafted(hipbuild, "setup.py", script).get("wheel", {}).get("requires") == expected


@pytest.mark.parametrize(
    ("name", "text"),
    [("setup.py", "import torch"), ("pyproject.toml", '[build-system]\nrequires = ["torch>=2"]')],
)
def test_a_torch_build_gets_the_counterparts_of_cudas_libraries(hipbuild, name, text):
    write({"p/k.cu": '#include <curand_kernel.h>\n#include "cub/cub.cuh"'})
    expected = {"torch": True, "components": ["hipcub", "hiprand"]}
    assert drafted(hipbuild, name, text)["requires"] == expected


@pytest.mark.parametrize(
    ("rules", "expected"),
    [
        ("if(X_CUDA)\nendif()\nif(X_HIP)\nendif()", {"X_CUDA": False}),
        ("if(X_CUDA)\nif(X_HIP)\nmessage(FATAL_ERROR both)\nendif()\nendif()", {"X_CUDA": False}),
        ("if(X_CUDA)\nif(X_HIP)\nenable_language(HIP)\nendif()\nendif()", {}),
    ],
)
def test_cuda_is_switched_off_unless_hip_depends_on_it(hipbuild, rules, expected):
    text = f'option(X_CUDA "NVIDIA" ON)\noption(X_HIP "AMD" OFF)\n{rules}\n'
    assert (
        drafted(hipbuild, "CMakeLists.txt", text)["cmake"]["define"] == {"X_HIP": True} | expected
    )


def test_the_preset_for_rocm_gives_its_settings_but_not_its_paths(hipbuild):
    own = {"GPU": {"type": "STRING", "value": "amd"}, "X_ARCH": "gfx90a;gfx942", "SDK": "/opt/rocm"}
    presets = [
        {"name": "base", "inherits": "rocm", "cacheVariables": {"GPU": "none", "TESTS": False}},
        {"name": "rocm-debug", "cacheVariables": {"DEBUG": "ON"}},
        {"name": "rocm", "inherits": ["base"], "cacheVariables": own | {"CMAKE_C_COMPILER": "cc"}},
    ]
    write({"p/CMakePresets.json": json.dumps({"configurePresets": presets})})
    defines = drafted(hipbuild, "CMakeLists.txt", "project(p)")["cmake"]["define"]
    assert defines == {"GPU": "amd", "TESTS": False, "X_ARCH": "{targets}"}
    assert drafted(hipbuild, "CMakePresets.json", "[")["cmake"] == {}


def test_a_makefiles_switch_for_hip_is_enabled(hipbuild):
    text = "ifdef X_HIP\nendif\nifeq ($(USE_ROCM), yes)\nendif\nifdef NO_HIP\nendif\n"
    variables = drafted(hipbuild, "Makefile", text)["make"]["variables"]
    assert variables == {"X_HIP": "1", "USE_ROCM": "yes"}


def test_a_package_that_uses_files_beside_it_is_built_from_its_whole_checkout(hipbuild):
    write({".git/HEAD": "", "kernels/k.hip": "#include <hipfft/hipfft.h>"})
    assert drafted(hipbuild, "setup.py", "Extension('a', ['a.c'])")["source"] == {"path": "p"}
    draft = drafted(hipbuild, "setup.py", "Extension('a', ['../kernels/k.hip'])")
    assert draft["source"] == {"path": ".", "subdirectory": "p"}
    assert draft["requires"]["components"] == ["hipfft"]


@pytest.mark.parametrize(
    ("condition", "expected"),
    [
        ("CUDA_HOME is not None", True),
        ("torch.version.cuda.split('.')", True),
        ("check_output(['nvcc', '--version'])", True),
        ("call(['nvcc'], stdout=DEVNULL)", True),
        ("shutil.which('nvcc')", True),
        ("extra_compile_args['nvcc'] or extra_compile_args.get('nvcc')", False),
        ("CUDA_HOME is not None or torch.version.hip", False),
    ],
)
def test_only_a_script_without_a_rocm_branch_gets_a_fake_cuda(hipbuild, condition, expected):
    draft = drafted(hipbuild, "setup.py", f"import torch\nassert {condition}")
    assert draft.get("wheel", {}).get("fake-cuda", False) == expected
