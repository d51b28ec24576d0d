"""The recipe's flags and hipbuild's reach a project that sets CMake's flag variables early."""

import json
from pathlib import Path

import pytest
from support.compiled import KERNELS, PRELUDE
from support.wheels import unpacked

LISTS = """
cmake_minimum_required(VERSION 3.21)
{before}
project(early LANGUAGES CXX)
{between}
enable_language(HIP)
add_library(early SHARED kernels.hip plain.cpp)
install(TARGETS early)
install(FILES ${{CMAKE_BINARY_DIR}}/compile_commands.json DESTINATION share)
"""
RECIPE = """
schema = 1
name = "early"
kind = "binary"
source.path = "early"
verify.device-code = ["lib/*"]
cmake.define.CMAKE_EXPORT_COMPILE_COMMANDS = true
"""
BY_VARIABLE = 'cmake.env = { CXXFLAGS = "-DRECIPE", HIPFLAGS = "-DRECIPE" }'
BY_DEFINE = 'cmake.define.CMAKE_CXX_FLAGS = "-DRECIPE"\ncmake.define.CMAKE_HIP_FLAGS = "-DRECIPE"'
SET_CXX, SET_HIP = 'set(CMAKE_CXX_FLAGS "-DOWN"{})\n', 'set(CMAKE_HIP_FLAGS "-DOWN -nogpuinc"{})\n'


@pytest.mark.parametrize(
    ("before", "between", "flags"),
    [
        ((SET_CXX + SET_HIP).format("", ""), "", BY_VARIABLE),
        ((SET_CXX + SET_HIP).format(*[' CACHE STRING ""'] * 2), "", BY_VARIABLE),
        (SET_CXX.format(""), SET_HIP.format(""), BY_DEFINE),
    ],
    ids=["before-project", "in-the-cache", "before-enabling"],
)
def test_flags_are_kept(hipbuild, rocm, tmp_path, before, between, flags):
    Path("early").mkdir()
    lists = LISTS.format(before=before, between=between)
    Path("early/CMakeLists.txt").write_text(lists)
    Path("early/kernels.hip").write_text(PRELUDE + KERNELS)
    Path("early/plain.cpp").touch()
    Path("early.toml").write_text(RECIPE + flags)
    tree = unpacked(hipbuild.binary("early.toml"), tmp_path / "unpacked")
    entries = json.loads((tree / "share/compile_commands.json").read_text())
    commands = {Path(entry["file"]).suffix: entry["command"] for entry in entries}
    for flag in ("-DOWN", "-DRECIPE", "-ffile-prefix-map="):
        assert (flag in commands[".cpp"], flag in commands[".hip"]) == (True, True)
    assert commands[".hip"].count("--rocm-device-lib-path=") == 1
