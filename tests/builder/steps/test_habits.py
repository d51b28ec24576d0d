"""What builds by hand on a machine with ROCm and a GPU must build on one with neither."""

import re
from dataclasses import replace
from pathlib import Path

import pytest
from support.command import call
from support.habits import PROGRAM, with_cmake, with_make, write
from support.needs import need, succeeds
from support.wheels import llvm_targets, unpacked

from hipbuild.builder.steps import isolation
from hipbuild.builder.steps.gpu_tools import install_gpu_tools
from hipbuild.builder.steps.workspace import Workspace
from hipbuild.gpu.binaries.elf import weaken_undefined_symbols
from hipbuild.gpu.targets.target import Target

pytestmark = pytest.mark.usefixtures("rocm")

HIPCC = "hipcc -nogpuinc -O1 main.hip -o tiny"
BY_ITS_PATH = "$(ROCM_PATH)/llvm/bin/amdclang++"
LISTERS = ("rocm_agent_enumerator", "amdgpu-arch", "offload-arch")


@pytest.fixture
def mounts():
    need(succeeds("unshare", "-rm", "true"), "user namespaces (`unshare -rm true` fails)")


def test_every_gpu_tool_reports_the_targets_from_any_path(hipbuild, rocm):
    folders = ("", "$(ROCM_PATH)/bin/", "$(ROCM_PATH)/llvm/bin/", "$(HIP_CLANG_PATH)/")
    asking = [f"{folder}{tool} >> tiny-lists" for folder in folders for tool in LISTERS]
    recipe = with_make(
        *asking, "$(ROCM_PATH)/bin/rocminfo > tiny-info", f"{HIPCC} --offload-arch=native"
    )
    top = unpacked(hipbuild.binary(recipe, "--fat", arch="gfx1100,gfx950"), Path("out"))
    assert (top / "bin/tiny-lists").read_text() == "gfx1100\ngfx950\n" * len(asking)
    assert sorted(llvm_targets(rocm, (top / "bin/tiny").read_bytes())) == ["gfx1100", "gfx950"]
    assert "not split" not in hipbuild.last.err
    info = (top / "bin/tiny-info").read_text()
    assert re.findall(r"  Name: +(gfx\w+)", info) == ["gfx1100", "gfx950"]
    assert re.findall(r"Wavefront Size: +(\d+)", info) == ["32", "64"]
    assert re.findall(r"Size: +(\d+)\S+ KB", info) == ["64", "160"]


@pytest.mark.parametrize("arch", ["gfx90a:xnack+", "gfx11-generic"])
def test_native_without_the_launcher(hipbuild, arch):
    recipe = with_make(f"{HIPCC} --offload-arch=native")
    assert hipbuild.binary(recipe, "--no-launcher", arch=arch)["targets"] == [arch]


def test_native_in_cmake(hipbuild, rocm):
    recipe = with_cmake(
        "set(CMAKE_HIP_ARCHITECTURES native)\nenable_language(HIP)\nadd_executable(tiny main.hip)\n"
        "target_compile_options(tiny PRIVATE -nogpuinc)",
        languages="CXX",
    )
    top = unpacked(hipbuild.binary(recipe, arch="gfx1201"), Path("out"))
    assert llvm_targets(rocm, (top / "bin/tiny").read_bytes()) == ["gfx1201"]


def test_the_tools_of_a_machines_own_rocm_are_replaced_by_shims(rocm, tmp_path, mounts):
    """The real tools would report the GPU of the build host."""
    own = tmp_path / "rocm"
    write({"bin/rocminfo": "#!/bin/sh\necho gfx803\n"}, own)
    (own / "bin/rocminfo").chmod(0o755)
    toolchain = replace(rocm, root=own, clang=own / "llvm/bin/clang++")
    workspace = Workspace(tmp_path, "build", tmp_path)
    workspace.reset()
    stand_ins = install_gpu_tools([Target("gfx1100")], workspace / "tools", toolchain)
    isolation.arrange_mounts(workspace, toolchain, stand_ins)
    inside = isolation.isolating(workspace.mounts_file, cut_network=False)
    assert "gfx1100" in call(*inside, "/opt/rocm/bin/rocminfo")
    assert call(own / "bin/rocminfo") == "gfx803\n"
    others = {path.name for path in Path("/opt").iterdir()}
    assert set(call(*inside, "ls", "-A", "/opt").split()) == others | {"rocm"}


@pytest.mark.parametrize(
    "commands",
    [
        ["amdclang++ -nogpuinc --offload-arch=$(ARCH) main.hip -o tiny"],
        [f"env -i PATH=/usr/bin {BY_ITS_PATH} -nogpuinc --offload-arch=native main.hip -o tiny"],
        ["hipcc -nogpuinc -fPIC -c main.hip", "g++ main.o -o tiny $(LDFLAGS)"],
        ["hipcc -nogpuinc -fPIC -c main.hip", "g++ -fuse-ld=gold main.o -o tiny $(LDFLAGS)"],
    ],
    ids=["amdclang++", "by its path", "g++", "gold"],
)
def test_a_program_links_with_none_of_hipbuilds_flags(hipbuild, commands):
    recipe = with_make(*commands, head="LDFLAGS = -L$(ROCM_PATH)/lib -lamdhip64\n")
    checks = {check["name"]: check["status"] for check in hipbuild.binary(recipe)["checks"]}
    assert (checks["libraries"], checks["virtual-gpu"]) == ("passed", "passed")


def test_the_older_module_and_amds_cmake_package_directory_are_found(hipbuild):
    recipe = with_cmake(
        "find_package(hiprtc REQUIRED PATHS $ENV{ROCM_PATH}/lib/cmake/hiprtc NO_DEFAULT_PATH)\n"
        "list(APPEND CMAKE_MODULE_PATH $ENV{ROCM_PATH}/lib/cmake/hip)\n"
        "find_package(HIP MODULE REQUIRED)\n"
        "set_source_files_properties(main.cpp PROPERTIES HIP_SOURCE_PROPERTY_FORMAT 1)\n"
        "hip_add_executable(tiny main.cpp HIPCC_OPTIONS -nogpuinc)",
        languages="CXX",
        files={"main.cpp": PROGRAM},
    )
    assert hipbuild.binary(recipe)["targets"] == ["gfx90a"]


def test_a_literal_opt_rocm_is_the_chosen_rocm_also_in_the_shell(hipbuild, mounts):
    recipe = with_make(f"/opt/rocm/bin/{HIPCC} -I/opt/rocm/include", "test -e go-on")
    hipbuild.fails(4, "binary", recipe, "--arch", "gfx90a")
    assert hipbuild("shell", recipe, "--", "sh", "-c", "touch go-on; rm tiny; make").status == 0
    write({"src/go-on": ""})
    assert hipbuild.binary(recipe)["targets"] == ["gfx90a"]


def test_with_no_isolation_another_rocms_headers_are_refused(hipbuild, monkeypatch, tmp_path):
    write({"rocm-6.4.0/include/other.h": ""}, tmp_path)
    (usual := tmp_path / "rocm").symlink_to("rocm-6.4.0")
    monkeypatch.setattr(isolation, "_DEFAULT_ROCM", usual)
    monkeypatch.setattr(isolation, "_works", lambda _: False)
    monkeypatch.setattr(isolation, "_mode_without_network", lambda: None)
    for folder in (usual, usual.resolve()):
        recipe = with_make(f"@{HIPCC} -I{folder}/include -include other.h")
        error = hipbuild.fails(4, "binary", recipe, "--arch=gfx90a")
        assert f"other.h is not part of the selected ROCm; build with --rocm {usual}," in str(error)
    hipbuild.binary(with_make(f"{HIPCC} -I{usual}/include"))


@pytest.mark.parametrize("folder", ["/opt/rocm", "/opt/rocm-1.2.3"])
def test_with_no_private_mount_the_error_has_a_hint(hipbuild, monkeypatch, folder):
    need(not Path(folder).exists(), f"the absence of {folder}")
    monkeypatch.setattr(isolation, "_works", lambda _: False)
    monkeypatch.setattr(isolation, "_mode_without_network", lambda: None)
    commands = {"head": f"ROCM = {folder}\n"}
    error = hipbuild.fails(
        4, "binary", with_make(f"$(ROCM)/bin/{HIPCC}", **commands), "--arch=gfx90a"
    )
    assert ("/opt/rocm" in error["message"], "{rocm}" in error["hint"]) == (True, True)
    hipbuild.binary(
        with_make(f"$(ROCM)/bin/{HIPCC}", **commands, more='make.variables.ROCM = "{rocm}"')
    )


class TestHints:
    """Each failure is identified, and following its hint fixes the build."""

    def failure(self, hipbuild, recipe):
        error = hipbuild.fails(4, "binary", recipe, "--arch", "gfx90a")
        return f"{error['message']}: {error['hint']}"

    def test_lto_by_cmake(self, hipbuild):
        main = "int helper();\n" + PROGRAM.replace("(nullptr);", "(nullptr); return helper();")
        files = {"helper.cpp": "int helper() { return 0; }\n", "main.hip": main}
        text = "set(CMAKE_HIP_FLAGS -nogpuinc)\nadd_executable(tiny main.hip helper.cpp)"
        with_lto = with_cmake(f"set(CMAKE_INTERPROCEDURAL_OPTIMIZATION ON)\n{text}", files=files)
        assert "LTO" in self.failure(hipbuild, with_lto)
        hipbuild.binary(with_cmake(text, files=files))

    @pytest.mark.parametrize(
        ("compile_helper", "link"),
        [("g++ -flto", "hipcc"), ("amdclang++ -flto", "g++")],
    )
    def test_lto_by_hand(self, hipbuild, compile_helper, link):
        main = "int helper();\n" + PROGRAM.replace("(nullptr);", "(nullptr); return helper();")
        files = {"helper.cpp": "int helper() { return 0; }\n", "main.hip": main}

        def project(flag):
            return with_make(
                f"{compile_helper} {flag} -c helper.cpp",
                "hipcc -nogpuinc -fPIC -c main.hip",
                f"{link} main.o helper.o -o tiny -L$(ROCM_PATH)/lib -lamdhip64",
                files=files,
            )

        assert "-fno-lto" in self.failure(hipbuild, project(""))
        hipbuild.binary(project("-fno-lto"))

    @pytest.mark.parametrize("flag", ["-fcf-protection", "-fcf-protection=return"])
    def test_a_flag_for_the_host(self, hipbuild, flag):
        assert "-Xarch_host" in self.failure(hipbuild, with_make(f"{HIPCC} {flag}"))
        hipbuild.binary(with_make(f"{HIPCC} -Xarch_host {flag}"))

    @pytest.mark.parametrize("more", ["", 'requires.components = ["openmp"]'])
    def test_openmp_offload(self, hipbuild, more):
        files = {"loop.c": "int main(void) {\n#pragma omp target\n{}\n}\n"}
        command = "amdclang -fopenmp --offload-arch=$(ARCH) loop.c -o tiny"
        output = self.failure(hipbuild, with_make(command, files=files, more=more))
        assert "uses OpenMP offloading" in output

    def test_plain_openmp(self, hipbuild):
        recipe = with_make(f"{HIPCC} -fopenmp", more='requires.components = ["openmp"]')
        assert hipbuild.binary(recipe)["targets"] == ["gfx90a"]

    @pytest.mark.parametrize(
        ("header", "component"),
        [("thrust/version.h", "rocthrust"), ("hipcub/hipcub_version.hpp", "hipcub")],
    )
    def test_a_header_of_a_component(self, hipbuild, header, component):
        command = f"{HIPCC} -include {header}"
        assert f'components = ["{component}"]' in self.failure(hipbuild, with_make(command))
        hipbuild.binary(with_make(command, more=f'requires.components = ["{component}"]'))


def test_a_weakened_library_links_whatever_it_needs(tmp_path):
    (tmp_path / "a.c").write_text("int absent(void); int f(void) { return absent(); }")
    (tmp_path / "main.c").write_text("int f(void); int main(void) { return f(); }")
    call("cc", "-shared", "-fPIC", "a.c", "-o", "liba.so", cwd=tmp_path)
    link = ("cc", "main.c", "liba.so")
    assert not succeeds(*link, cwd=tmp_path)
    weaken_undefined_symbols(tmp_path / "liba.so")
    assert succeeds(*link, cwd=tmp_path)
