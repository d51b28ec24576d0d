"""Each real toolchain builds what plain clang builds, and its own runtime loads the result.

docs/development.md lists the same combinations.
"""

import re
import shutil
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import pytest
from support import habits
from support.command import Hipbuild, Ran
from support.gpus import check_named, statuses
from support.other_rocms import entering
from support.project import PROJECTS
from support.wheels import member

from hipbuild.base import files


class Combination(NamedTuple):
    name: str
    clang: int
    hip: str
    has_hipcc: bool = True
    has_blas: bool = False


COMBINATIONS = (
    Combination("debian-13", 17, "5.7"),
    Combination("clang-19", 19, "6.4", has_hipcc=False),
    Combination("debian-unstable", 21, "6.4", has_blas=True),
    Combination("managed", 22, "7.2", has_blas=True),
)
FILES = ("first.hip", "second.hip")


def on(combinations, always=("clang-19",)):
    """Run a test with each of these toolchains. It is slow with all but those in `always`."""
    cases = [
        pytest.param(each, id=each.name, marks=() if each.name in always else pytest.mark.slow)
        for each in combinations
    ]
    return pytest.mark.parametrize("combination", cases)


class HipbuildInDebian(Hipbuild):
    """Runs in another process, which sees the programs and libraries of another Debian."""

    def __init__(self, root):
        self._command = [*entering(root), sys.executable, "-m", "hipbuild"]

    def __call__(self, *arguments):
        command = [*self._command, *map(str, arguments)]
        result = subprocess.run(command, capture_output=True, text=True, check=False)
        self.last = Ran(result.returncode, result.stdout, result.stderr)
        return self.last


@pytest.fixture
def hipbuild(hipbuild, combination, other_rocm, rocm, monkeypatch):
    """hipbuild, set to use the combination's toolchain."""
    if combination.name.startswith("debian-"):
        monkeypatch.setenv("HIPBUILD_ROCM", "/usr")
        return HipbuildInDebian(other_rocm(combination.name))
    is_managed = combination.name == "managed"
    monkeypatch.setenv(
        "HIPBUILD_ROCM", str(rocm.rocm if is_managed else other_rocm(combination.name))
    )
    return hipbuild


def loaded_code(artifact):
    """Return the targets and the number of kernels that the virtual GPU loaded."""
    check = check_named(artifact, "virtual-gpu")
    assert check["status"] == "passed", check["detail"]
    found = re.search(r"loads the code for (.*) and finds (\d+) kernel", check["detail"])
    return sorted(found[1].split(", ")), int(found[2])


@on(COMBINATIONS)
def test_doctor_lists_the_compilers_targets(hipbuild, combination):
    (report,) = hipbuild("doctor", "--json").json["toolchains"]
    assert report["hip"].split(".")[:2] == combination.hip.split(".")
    assert {"gfx906", "gfx90a", "gfx942", "gfx1030", "gfx1100"} <= set(report["targets"])


@on(COMBINATIONS)
def test_a_library_has_plain_clangs_code_thin_fat_and_after_an_edit(build, combination):
    thin = build("gfx90a", step="cmake")
    assert f"clang version {combination.clang}.".encode() in thin.library
    assert thin.passes("whole") == []
    assert loaded_code(thin.artifact) == (["gfx90a"], 2)

    fat = build("gfx90a gfx1100", step="cmake")
    assert fat.passes("compiled") == [f"gfx1100 {file}" for file in FILES]
    assert fat.machine_code("gfx90a") == thin.machine_code("gfx90a")
    assert loaded_code(fat.artifact) == (["gfx1100", "gfx90a"], 2)

    Path("passes/include/rdna.h").write_text("#define BONUS 2\n")
    edited = build("gfx90a gfx1100", step="cmake")
    assert edited.passes("compiled") == ["gfx1100 first.hip"]
    assert edited.machine_code("gfx1100") != fat.machine_code("gfx1100")
    assert loaded_code(edited.artifact) == (["gfx1100", "gfx90a"], 2)

    plain = build("gfx90a gfx1100", "--no-launcher", step="cmake")
    for target in ("gfx90a", "gfx1100"):
        assert edited.machine_code(target) == plain.machine_code(target)


@on(each for each in COMBINATIONS if each.has_hipcc)
def test_make_and_hipcc_give_plain_clangs_code(build):
    split = build("gfx90a")
    assert split.passes("whole") == []
    assert split.machine_code("gfx90a") == build("gfx90a", "--no-launcher").machine_code("gfx90a")
    assert loaded_code(split.artifact) == (["gfx90a"], 2)


@on(COMBINATIONS, always=("clang-19", "managed"))
def test_several_files_in_one_command_link_whether_split_or_not(hipbuild):
    clang = "amdclang++ $(HIPFLAGS) --offload-arch=$(ARCH) -nogpuinc --hip-link"
    both = "main.hip other.hip"
    unknown_flag = "-fgpu-inline-threshold=9"
    recipe = habits.with_make(
        f"{clang} {both} -o tiny-split",
        f"{clang} {unknown_flag} {both} -o tiny-whole",
        f"{clang} -c {both} && {clang} main.o other.o -o tiny-objects",
        files={"other.hip": habits.KERNEL.replace("twice", "other")},
    )
    assert loaded_code(hipbuild.binary(recipe)) == (["gfx90a"], 6)
    assert "2 HIP commands not split" in hipbuild.last.err


@on(COMBINATIONS, always=("managed",))
@pytest.mark.parametrize("step", ["cmake", "make"])
def test_programs_link_if_the_host_compiler_does_not_default_to_pie(
    hipbuild, tmp_path, monkeypatch, step
):
    """Like Red Hat's GCC, whose objects cannot be linked into a position-independent program."""
    files.write_script(tmp_path / "bin/g++", '#!/bin/sh\nexec g++ -fno-pie -no-pie "$@"\n')
    monkeypatch.setenv("HIPBUILD_HOST_COMPILER", str(tmp_path / "bin/g++"))
    sources = {"name.cpp": 'const char* name() { return "at a fixed address"; }\n'}
    if step == "cmake":
        recipe = habits.with_cmake(
            "add_compile_options($<$<COMPILE_LANGUAGE:HIP>:-nogpuinc>)\n"
            "add_executable(tiny main.hip name.cpp)\n"
            "add_library(shared SHARED main.hip)",
            files=sources,
        )
    else:
        clang = "amdclang++ $(HIPFLAGS) --offload-arch=$(ARCH) -nogpuinc -Werror"
        recipe = habits.with_make(
            "$(CXX) -c name.cpp",
            f"{clang} -c main.hip && {clang} --hip-link main.o name.o -o tiny",
            f"{clang} -fPIC -shared main.hip -o libshared.so",
            files=sources,
        )
    assert loaded_code(hipbuild.binary(recipe)) == (["gfx90a"], 1)


@on(COMBINATIONS)
def test_hip_probe_builds_and_loads(hipbuild):
    artifact = hipbuild.wheel("hip-probe")
    assert "not split" not in hipbuild.last.err
    assert statuses(artifact)["import"] == "passed"
    assert loaded_code(artifact)[0] == ["gfx90a"]


@on(each for each in COMBINATIONS if each.has_blas)
def test_the_fake_bitsandbytes_builds_and_loads(hipbuild, combination, tmp_path):
    source = shutil.copytree(PROJECTS / "quantlike", tmp_path / "source")
    artifact = hipbuild.wheel("bitsandbytes", "--source", source)
    assert member(artifact, f"libbitsandbytes_rocm{combination.hip.replace('.', '')}.so")
    assert statuses(artifact)["load"] == "passed"
    assert loaded_code(artifact)[0] == ["gfx90a"]
