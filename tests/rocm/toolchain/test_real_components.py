"""Every pinned file, from the real archive. It downloads over 2 GB."""

import sys
from pathlib import Path

import pytest
from support.command import call

from hipbuild.base.settings.load import load_settings
from hipbuild.rocm.toolchain.candidate import ExistingToolchain
from hipbuild.rocm.toolchain.debian.install import DebianToolchain
from hipbuild.rocm.toolchain.debian.pins import load_pins

FIND = """\
cmake_minimum_required(VERSION 3.21)
project(uses_component LANGUAGES CXX HIP)
find_package(hip REQUIRED)
find_package({name} REQUIRED)
"""
LOAD = "import ctypes, os, sys; print(bool(ctypes.CDLL(sys.argv[1], os.RTLD_NOW)))"
NO_CMAKE_PACKAGE = ("hipify", "openmp", "rocm-cmake", "roctx", "rocwmma")


@pytest.mark.slow
@pytest.mark.usefixtures("managed", "no_toolchains")
def test_each_component_is_found_by_cmake_and_loads(hipbuild, plain):
    components = [name for name in load_pins().components if name != "torch-deps"]
    # By name, the thin hip* libraries come first, while the large roc* ones are still absent.
    for name in sorted(set(components) - set(NO_CMAKE_PACKAGE)):
        (plain.folder / "CMakeLists.txt").write_text(FIND.format(name=name))
        artifact = hipbuild.wheel(plain.recipe(f'[requires]\ncomponents = ["{name}"]\n[cmake]'))
        assert not artifact["cached"]

    hipbuild.ok("toolchain", "install", "--component", "all", "--runtime")
    rocm = DebianToolchain.default(load_settings()).provide(())
    assert (
        ExistingToolchain(
            rocm, "--rocm", Path(), load_settings().value_cache
        ).unavailable_components(components)
        == []
    )
    stems = [*components, "MIOpen", "rocm_smi64", "roctx64"]
    libraries = [path for stem in stems for path in rocm.library_dir.glob(f"lib{stem}.so")]
    assert len(libraries) == 17
    for library in libraries:
        assert call(*rocm.run_prefix(), sys.executable, "-c", LOAD, library) == "True\n"
