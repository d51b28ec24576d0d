"""A build sees the managed ROCm's compiler and the components that it declares, and no others."""

import json
import os
import re
import shlex
from itertools import pairwise
from pathlib import Path

import pytest
from support.command import call

from hipbuild.base.bundled_programs import bundled
from hipbuild.gpu.binaries.elf import read_linkage
from hipbuild.gpu.binaries.needs import Needs, belongs_to
from hipbuild.rocm.runtime.stubs import components_for
from hipbuild.rocm.toolchain.debian.install import DebianToolchain
from hipbuild.rocm.toolchain.debian.pins import load_pins
from hipbuild.rocm.toolchain.host import find_host

# Small ones, of every kind: headers, a header of clang's own, libraries, CMake files, a program.
SMALL = ("hipcub", "hipify", "openmp", "rocm-cmake")
LOOKING = """
#if __has_include(<omp.h>)
sees omp.h
#endif
#if __has_include(<rocprim/rocprim.hpp>)
sees rocprim.hpp
#endif
"""
FINDING = """
cmake_minimum_required(VERSION 3.21)
project(looking LANGUAGES CXX)
find_package(hip REQUIRED)
get_filename_component(real "${hip_DIR}/hip-config.cmake" REALPATH)
message(STATUS "path ${real}")
message(STATUS "path ${hip_INCLUDE_DIR}")
find_package(hipcub QUIET NO_CMAKE_SYSTEM_PATH)
find_package(ROCmCMakeBuildTools QUIET NO_CMAKE_SYSTEM_PATH)
find_library(omp omp NO_CMAKE_SYSTEM_PATH)
find_program(hipify hipify-perl NO_CMAKE_SYSTEM_PATH NO_SYSTEM_ENVIRONMENT_PATH)
foreach(name hipcub_FOUND ROCmCMakeBuildTools_FOUND omp hipify)
  if(${name})
    message(STATUS "sees ${name}")
  endif()
endforeach()
"""
LINKING = """
cmake_minimum_required(VERSION 3.21)
project(linking LANGUAGES CXX)
foreach(name hipsparselt miopen rccl rocblas rocm-core rocm_smi rocrand rocsolver)
  find_package(${name} REQUIRED)
endforeach()
add_library(empty MODULE empty.cpp)
target_link_options(empty PRIVATE -Wl,--no-as-needed)
target_link_libraries(empty MIOpen roc::hipsparselt roc::rccl roc::rocrand roc::rocsolver)
"""


@pytest.fixture
def view(managed, tmp_path):
    managed.provide(SMALL)
    return lambda *components: managed.view(components, tmp_path / "-".join(["view", *components]))


@pytest.mark.parametrize(
    ("components", "headers"),
    [((), []), (("openmp",), ["omp.h"]), (("hipcub",), ["rocprim.hpp"])],
)
def test_only_the_declared_headers_are_visible(view, components, headers):
    toolchain = view(*components)
    Path("look.hip").write_text(LOOKING)
    flags = ["-E", "--offload-host-only", "--offload-arch=gfx90a", "look.hip"]
    clang = [toolchain.clang, *toolchain.hip_flags(find_host(None))]
    assert re.findall("sees (.*)", call(*clang, *flags)) == headers
    # hipcc finds its clang by itself.
    variables = {"PATH": os.defpath, "HIPCC_COMPILE_FLAGS_APPEND": shlex.join(clang[1:])}
    hipcc = call(toolchain.root / "bin/hipcc", *flags, env=variables)
    assert re.findall("sees (.*)", hipcc) == headers


@pytest.mark.parametrize(("components", "count"), [((), 0), (SMALL, 4)])
def test_cmake_finds_nothing_outside_the_view(view, components, count):
    toolchain = view(*components)
    Path("CMakeLists.txt").write_text(FINDING)
    variables = os.environ | toolchain.environment()
    output = call(bundled("cmake"), "-DGPU_TARGETS=gfx90a", ".", env=variables)
    assert len(re.findall("-- sees ", output)) == count
    paths = map(Path, re.findall("-- path (.*)", output))
    assert [path.is_relative_to(toolchain.root) for path in paths] == [True, True]


def test_the_view_has_the_entire_compiler_and_no_other_components(view, managed):
    whole, bare = managed.provide(()).root, view().root
    names = set(call("find", "-printf", "%P\n", cwd=bare).splitlines())
    assert not [name for name in names if re.search(r"\b(lib)?omp|blas|prim|hipify|gdb", name)]
    assert call("find", bare, "-xtype", "l") == ""
    for folder in ("include/hip", "amdgcn/bitcode", "lib/llvm/bin", "lib/cmake/hip"):
        shown = {path.name for path in (bare / folder).iterdir()}
        assert shown >= {path.name for path in (whole / folder).iterdir()}


def test_a_read_only_toolchain_with_an_old_record_has_a_view(view, managed, tmp_path):
    """Version 0.1.0 recorded no paths."""
    stored = json.loads((managed.home / "toolchain.json").read_text())
    for package in stored["pins"]["packages"].values():
        package.pop("paths", None)
    (home := tmp_path / "shared/rocm-7.2.4").mkdir(parents=True)
    (home / "toolchain.json").write_text(json.dumps(stored | {"location": str(home)}))
    for name in ("usr", "private"):
        (home / name).symlink_to(managed.home / name)
    old = DebianToolchain.open(home, managed.settings, read_only=True)
    root = old.view(["hipify"], tmp_path / "view").root
    assert (root / "bin/hipify-perl").exists()
    assert not (root / "include/rocprim").exists()


def test_the_pins_name_the_paths_of_every_components_package():
    pins = load_pins()
    visible = {name for name, package in pins.packages.items() if not package.private}
    with_paths = {name for name, package in pins.packages.items() if package.paths}
    assert with_paths == visible - set(pins.compiler)


def test_no_two_packages_own_one_path():
    paths = sorted(f"{path}/" for each in load_pins().packages.values() for path in each.paths)
    assert [second for first, second in pairwise(paths) if second.startswith(first)] == []


def test_a_headers_only_library_is_found_and_links_to_nothing(managed, tmp_path):
    toolchain = managed.view(["torch-deps"], tmp_path / "view")
    Path("CMakeLists.txt").write_text(LINKING)
    names = ("miopen", "rocblas", "rocm_smi", "rocsolver")
    Path("empty.cpp").write_text("".join(f"#include <{name}/{name}.h>\n" for name in names))
    variables = os.environ | toolchain.environment()
    call(bundled("cmake"), "-DGPU_TARGETS=gfx90a", ".", env=variables)
    call(bundled("cmake"), "--build", ".")
    needed = read_linkage(Path("libempty.so")).needed
    assert [name for name in needed if belongs_to("rocm", name)] == ["libamdhip64.so.7"]
    assert not (toolchain.library_dir / "librocblas.so.5").exists()


def test_a_library_is_traced_to_a_component_of_another_name(managed):
    needs = Needs(libraries=("libMIOpen.so.1", "libamdhip64.so.7", "libroctx64.so.4"))
    assert components_for(needs, managed) == ["miopen", "roctx"]
