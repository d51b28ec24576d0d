"""One failed build lists everything that stops the project from compiling."""

import json
import re
import subprocess
import sys
from pathlib import Path

import pytest
from support.habits import (
    KERNEL,
    WITHOUT_HIP,
    makefile,
    with_cmake,
    with_make,
    write,
)
from support.habits import recipe as write_recipe

from hipbuild.base.bundled_programs import bundled
from hipbuild.builder.launcher import ninja
from hipbuild.builder.launcher.ninja import with_hip_first
from hipbuild.builder.launcher.ptx import find_ptx
from hipbuild.builder.steps.diagnostics import Location, SourceMap, parse_diagnostics
from hipbuild.builder.steps.obstacles import describe, find_obstacles
from hipbuild.builder.steps.workspace import Workspace

HIPCC = "hipcc -nogpuinc -O1 --offload-arch=$(ARCH)"
FIRST_LINE = KERNEL.count("\n") + 1


def kernel(body, head="// nothing"):
    """Return a HIP file with `head` on FIRST_LINE, and `body` on the line after it."""
    return f"{KERNEL}{head}\n__global__ void work(float* y) {{ {body} }}\n"


def places(error):
    return re.findall(r"([\w./]+):(\d+)", error["detail"])


def kept_tree(error):
    log = Path(error["hint"].rpartition(" ")[2])
    return log.parent.with_name("builds") / log.stem


@pytest.mark.usefixtures("rocm")
def test_cmake_lists_each_obstacle_once_and_leaves_no_placeholder(hipbuild):
    files = {
        "shared.h": '\n__attribute__((device)) void wait() { asm volatile("bar.sync 0;"); }\n',
        "a.hip": kernel("wait();", '#include "shared.h"'),
        "b.hip": kernel("wait(); optixTrace(); undeclared_by_optix();", '#include "libraries.h"'),
        "libraries.h": '#include <optix.h>\n#include <hipfft/hipfft.h>\n#include "shared.h"\n',
        "c.hip": kernel("misspelled();"),
        "fine.hip": kernel("*y = 1;"),
        "host.cpp": "#include <cudnn.h>\n",
        "unneeded.cpp": 'static_assert(false, "host code was compiled");\n',
        "probe.cpp": "#error this probe is expected to fail\n",
    }
    recipe = with_cmake(
        "try_compile(WORKS ${CMAKE_BINARY_DIR}/probe ${CMAKE_SOURCE_DIR}/probe.cpp)\n"
        "add_compile_options($<$<COMPILE_LANGUAGE:HIP>:-nogpuinc>)\n"
        "add_library(first STATIC unneeded.cpp host.cpp a.hip b.hip)\n"
        "add_executable(tiny main.hip c.hip fine.hip)\n"
        "target_link_libraries(tiny first)",
        files=files,
    )
    error = hipbuild.fails(4, "binary", recipe, "--arch", "gfx1100", "-j", "1")

    assert error["message"] == "compiling failed: 5 problems in 5 files", error["detail"]
    body = str(FIRST_LINE + 1)
    assert places(error) == [
        ("b.hip", body),
        ("libraries.h", "1"),
        ("host.cpp", "1"),
        ("libraries.h", "2"),
        ("shared.h", "2"),
        ("c.hip", body),
    ]
    for expected in ("OptiX", "cuDNN", "PTX", "misspelled", 'requires.components = ["hipfft"]'):
        assert expected in error["detail"]
    assert error["detail"].count("needs a port") == 3
    assert "--offload-arch" not in error["detail"]
    build = kept_tree(error) / "build"
    assert (build / "build.ninja").exists()
    assert [path for path in build.glob("**/*.[oa]") if not path.stat().st_size] == []
    assert not (build / "libfirst.a").exists()


@pytest.mark.usefixtures("rocm")
def test_make_continues_past_an_unknown_flag_and_gives_probes_the_real_answer(hipbuild):
    files = {
        "probe.hip": "#error this probe is expected to fail\n",
        "a.hip": kernel("first_typo();"),
        "sub/b.hip": kernel('asm("rcp.approx.f32 %0, %0;" : "+f"(*y));'),
        "sub/Makefile": makefile(f"{HIPCC} --no-such-flag -c b.hip"),
        "optional.hip": kernel("only_built_if_the_probe_passes();"),
    }
    recipe = with_make(
        f"if {HIPCC} -c probe.hip 2> /dev/null; then {HIPCC} -c optional.hip; fi",
        f"{HIPCC} -c a.hip",
        "$(MAKE) -C sub",
        files=files,
    )
    error = hipbuild.fails(4, "binary", recipe, "--arch", "gfx1100")

    assert places(error) == [("sub/b.hip", str(FIRST_LINE + 1)), ("a.hip", str(FIRST_LINE + 1))]
    assert "sub/b.hip: this compiler does not recognize" in error["detail"]
    assert "--no-such-flag" in error["detail"]
    assert list(kept_tree(error).glob("source/**/*.o")) == []


@pytest.mark.usefixtures("rocm")
def test_a_compile_that_may_fail_does_not_affect_the_build(hipbuild):
    recipe = with_make(
        f"-{HIPCC} -c optional.hip",
        f"{HIPCC} main.hip -o tiny",
        files={"optional.hip": kernel("", "#include <optix.h>")},
    )
    assert hipbuild.binary(recipe)["targets"]
    assert "checking the others" not in hipbuild.last.err


@pytest.mark.usefixtures("rocm")
def test_a_project_without_a_recipe_is_told_how_to_get_one(hipbuild):
    files = {
        "Makefile": makefile("hipcc -nogpuinc -c main.hip"),
        "main.hip": kernel("", "#include <cuda/barrier>"),
    }
    write(files, "project")
    error = hipbuild.fails(4, "binary", "./project", "--arch", "gfx1100")
    assert "libcu++" in error["message"]
    assert places(error) == [("main.hip", str(FIRST_LINE))]
    assert "`hipbuild recipe new ./project --kind binary`" in error["hint"]


def test_a_wavefront_refusal_is_listed_with_its_reason_and_the_line_to_vouch(tmp_path):
    workspace = Workspace(tmp_path, "build", tmp_path)
    write({"source/k.cu": "a\nb\n", "source/k.hip": "// generated\na\nb\n"}, workspace.root)
    source = workspace / "source"
    refusal = f"{source}/k.hip:3:1: error: hipbuild: warpSize is 64; gfx90a has wavefronts of 64\n"
    source_map = SourceMap(workspace.root, source, "", {"source/k.cu"})
    found = find_obstacles("", refusal, source, workspace, source_map)
    place, reason, fix = describe(found, with_fixes=True).splitlines()
    assert place.startswith("k.cu:2: ")
    assert "warpSize is 64" in reason
    assert 'cuda.vouch."k.cu" = ' in fix


def test_a_failed_hip_compile_does_not_wait_for_host_code():
    manifest = (
        "rule compile\n  command = sleep 600\n"
        "rule cuda_compile\n  command = echo k.hip:1:1: error: wrong; false\n"
        "build a.o: compile \nbuild b.o: compile \nbuild k.o: cuda_compile \n"
    )
    write({"build.ninja": manifest})
    command = [sys.executable, "-I", ninja.__file__, bundled("ninja"), "-j2"]
    result = subprocess.run(command, capture_output=True, text=True, timeout=300, check=False)
    assert result.returncode == 1
    assert result.stdout.endswith("error: wrong\nninja: build stopped: subcommand failed.\n")


@pytest.mark.parametrize(
    ("compiler", "has_slots", "jobs"),
    [("launcher/host/g++", True, 4), ("launcher/host/g++", False, 2), ("bin/g++", True, 2)],
)
def test_ninja_gets_spare_jobs_only_if_the_launcher_limits_them(compiler, has_slots, jobs):
    root = Path.cwd()
    manifest = f"cxx = {root}/{compiler}\nbuild k.o: cuda_compile k.hip\n"
    setup = json.dumps({"pool": str(root / "pool")})
    write({"build.ninja": manifest, "launcher/setup.json": setup})
    if has_slots:
        (root / "pool/slots").mkdir(parents=True)
    command = [sys.executable, "-I", ninja.__file__, "/bin/echo", "-v", "-j", "2"]
    assert subprocess.check_output(command, text=True) == f"-v -j {jobs}\n"


def test_a_failed_make_does_not_wait_for_its_other_jobs(hipbuild):
    write({"Makefile": "all: slow bad\nslow:\n\tsleep 100; touch late\nbad:\n\tfalse\n"}, "src")
    error = hipbuild.fails(4, "binary", write_recipe(WITHOUT_HIP), "--arch", "gfx90a", "-j", "2")
    assert error["message"] == "make failed with exit status 2"
    assert sorted(path.name for path in (kept_tree(error) / "source").iterdir()) == ["Makefile"]


def test_hip_compiles_move_first_and_the_link_order_stays():
    link = b"build ext.so: link a.o b$ c.o d.o\n"
    host = b"build a.o: compile a.cpp\n  flags = -O2\n"
    hip = b"build b$ c.o: cuda_compile b$ c.hip\nbuild d.o: cuda_compile d.hip\n"
    assert with_hip_first(host + hip + link) == hip + host + link
    redefined = host + b"flags = -O0\n" + hip
    assert with_hip_first(redefined) == redefined


@pytest.mark.parametrize(
    ("code", "is_ptx"),
    [
        ("mov.u32 %0, %%laneid;", True),
        ("{ .reg .pred p; }", True),
        ("cp.async.wait_group %0;", True),
        ("@p ld.global.L2::128B.f32 %0, [%1];", True),
        ("trap;", True),
        ("v_add_f32 %0, %1, 1.0", False),
        ("s_waitcnt lgkmcnt(0)", False),
        (".p2align 4", False),
        ("", False),
    ],
)
def test_ptx_is_distinguished_from_other_assembly(code, is_ptx):
    text = f'# 7 "k.hip"\nint x;\nasm volatile("{code}"\n: "=r"(x));\n'
    assert list(find_ptx(text)) == ([("k.hip", 8, 9)] if is_ptx else [])


def test_an_error_in_a_library_header_is_located_in_the_users_original_file(tmp_path):
    write(
        {
            "source/cuda/k.cu": "f<<<1,\n    64>>>();\ncudaFree(p);\nshuffle(v);\n",
            "source/hip/k.hip": "// generated\n#include <hip.h>\nlaunch(f, 1, 64);\n"
            "hipFree(p);\nshuffle(v);\n",
            "toolchain/warp.h": "",
        },
        tmp_path,
    )
    original, copy = tmp_path / "source/cuda/k.cu", tmp_path / "source/hip/k.hip"
    log = (
        f"{original} -> {copy} [ok]\n"
        f"In file included from {copy}:2:\n"
        f"{tmp_path}/toolchain/warp.h:90:3: error: static assertion failed\n"
        f"{copy}:5:1: note: in instantiation of function template 'shuffle' requested here\n"
        f"{copy}:4:1: error: no such function\n"
    )
    source_map = SourceMap(tmp_path, tmp_path / "source", log, {"source/cuda/k.cu"})
    located = [source_map.locate(error.candidates, [tmp_path]) for error in parse_diagnostics(log)]
    assert located == [Location("cuda/k.cu", 4), Location("cuda/k.cu", 3)]
