"""Reproduce each failure with the real programs, and explain their real output."""

import os
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
from support.compiled import wheel_of
from support.needs import program
from support.stand_ins import wrapped_rocm
from support.uv_projects import PYPROJECT

from hipbuild.base.bundled_programs import bundled
from hipbuild.rocm.explain.explanation import explain_text
from hipbuild.rocm.toolchain.host import find_host

HIP_PROJECT = "cmake_minimum_required(VERSION 3.21)\nproject(p LANGUAGES HIP)\n"


@pytest.fixture
def causes_of(rocm):
    """Run a failing script, in which `hip` is ROCm's clang. Return its log's causes."""
    program("/usr/bin/g++")  # The expected messages are GCC's.
    flags = shlex.join(rocm.hip_flags(find_host(None)))
    start = f'hip() {{ {rocm.clang} {flags} "$@"; }}\nulimit -c 0\n: > empty.hip\n'
    path = ":".join(map(str, (bundled("cmake").parent, bundled("ninja").parent, "/usr/bin:/bin")))
    variables = (
        os.environ | rocm.environment() | {"PATH": path, "FLAGS": flags, "LC_ALL": "C.UTF-8"}
    )
    variables |= {"PYTHON": sys.executable, "UV": str(bundled("uv")), "CMAKE_GENERATOR": "Ninja"}
    variables |= {"LOADER": shlex.join(rocm.run_prefix()), "LIBRARIES": str(rocm.library_dir)}

    def run(script):
        ran = subprocess.run(
            ["bash", "-c", f"{start}{script}\nexit $?"],
            env=variables,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            check=False,
        )
        assert ran.returncode, ran.stdout
        print(ran.stdout[:1500])
        return explain_text(ran.stdout).causes

    return run


COMPILE = "hip --offload-arch=gfx90a -c"
LOAD = "$PYTHON -c 'import ctypes; ctypes.CDLL(\"./a.so\")'"
NO_HEADERS = "-nogpuinc -nostdinc++"
USES_FILESYSTEM = (
    "echo '#include <filesystem>\nint main() { std::filesystem::current_path(); }' > f.cpp\n"
    "g++ -std=c++17 -c f.cpp"
)


def kernel(body):
    source = f"#include <hip/hip_runtime.h>\n__global__ void k(int* x) {{ {body} }}"
    return f"echo {shlex.quote(source)} > k.hip; {COMPILE} --offload-device-only k.hip"


SCRIPTS = [
    (
        f"mkdir -p gcc/x86_64-linux-gnu/99; touch gcc/x86_64-linux-gnu/99/crtbegin.o\n"
        f"{COMPILE} --gcc-install-dir=gcc/x86_64-linux-gnu/99 empty.hip",
        "no-cxx-headers",
        "--gcc-install-dir",
    ),
    ("echo '#include <filesystem>' | g++ -nostdinc++ -c -xc++ -", "old-gcc", "GCC 9"),
    (f"echo '#include <filesystem>' > k.hip; {COMPILE} {NO_HEADERS} k.hip", "old-gcc", "GCC 9"),
    (f"{USES_FILESYSTEM}; gcc f.o", "old-gcc", "host-compiler"),
    (f"{USES_FILESYSTEM}; $HIPCXX -fuse-ld=lld -nostdlib++ f.o", "old-gcc", "host-compiler"),
    (
        "mkdir -p usr/include/hip; echo 'unsigned n = __AMDGCN_WAVEFRONT_SIZE;' > usr/include/hip/old.h\n"
        f"echo '#include <hip/old.h>' > k.hip; {COMPILE} -nogpuinc -I$PWD/usr/include k.hip",
        "wrong-hip-headers",
        "-isystem",
    ),
    (
        "cp $(readlink -f $HIP_CLANG_PATH/lld) lld; ./lld",
        "compiler-cannot-start",
        "cannot start without libLLVM",
    ),
    (
        "$HIPCXX --offload-arch=gfx90a -c --rocm-device-lib-path=/ empty.hip",
        "no-device-libraries",
        "ocml.bc",
    ),
    (
        "hip --offload-arch=gfx924 -c empty.hip",
        "unknown-target",
        "Otherwise, no known GPU has that id",
    ),
    (
        "hip --offload-arch=gfx1100:xnack+ -c empty.hip",
        "unknown-target",
        "use gfx1100",
    ),
    (
        "echo '__attribute__((global)) void k() {}' > k.hip\n"
        "hip --offload-arch=gfx11-generic -mcode-object-version=5 -nogpuinc --offload-device-only -c k.hip",
        "generic-target",
        "gfx11-generic requires",
    ),
    ("hip --offload-arch=native -c empty.hip", "no-default-target", "--offload-arch=gfx90a"),
    (f"echo '#include <mpi.h>' > k.hip; {COMPILE} -nogpuinc k.hip", "missing-mpi", "mpicxx"),
    (
        f"echo '#include <rocjpeg/x.h>' > k.hip; {COMPILE} -nogpuinc k.hip",
        "missing-component",
        "package for rocjpeg",
    ),
    ("printf 'all:\\n\\thipify-perl a.cu; :>b; false' > Makefile; make", "missing-hipify", "PATH"),
    ("g++ --offload-arch=gfx90a -xc++ empty.hip", "hip-as-cxx", "CMAKE_CXX_COMPILER"),
    (
        "printf '#!/bin/sh\\nkill -9 $$' > cc1plus; chmod +x cc1plus; g++ -B. -c -xc++ empty.hip",
        "out-of-memory",
        "-j",
    ),
    ("sh -c 'kill -9 $$'", "out-of-memory", "-j"),
    ("echo 'int main() { __builtin_trap(); }' | gcc -xc -; ./a.out", "wrong-cpu", "native"),
    (
        f"{COMPILE} -nogpuinc --offload-host-only empty.hip -S -o /dev/full",
        "no-space",
        "cache prune",
    ),
    (
        "gcc -shared -xc empty.hip -Wl,-soname,libhipblas.so.3 -o b.so\n"
        f"gcc -shared -xc empty.hip -xnone -Wl,--no-as-needed b.so -o a.so; {LOAD}",
        "missing-library",
        "libhipblas.so.3 belongs to HIP 7",
    ),
    (
        "echo '#include <hip/hip_runtime.h>\ntemplate <class T> __global__ void k(T);\n"
        "void f() { k<<<1, 1>>>(1); }' > k.hip\n"
        f"hip --offload-arch=gfx90a -shared -fPIC --hip-link k.hip -o a.so; $LOADER {LOAD}",
        "undefined-kernel",
        "__device_stub__k",
    ),
    (
        "echo 'GLIBCXX_3.4.99 { f; };' > map; mkdir new\n"
        "echo 'void f() {}' | gcc -shared -xc - -Wl,-soname,libstdc++.so.6,--version-script=map -o new/l.so\n"
        f"echo 'void f(); void g() {{ f(); }}' | gcc -shared -fPIC -xc - -xnone new/l.so -o a.so; {LOAD}",
        "old-system",
        "it needs GLIBCXX_3.4.99",
    ),
    (
        '$LOADER $PYTHON -c \'from ctypes import *; hip = CDLL("libamdhip64.so.7")\n'
        "hip.hipGetErrorString.restype = c_char_p; exit(hip.hipGetErrorString(hip.hipSetDevice(0)))'",
        "no-access",
        "hipbuild doctor",
    ),
    (kernel("__shfl_xor_sync(0xffffffff, *x, 1);"), "wavefront-mask", "widen the mask"),
    (kernel("constexpr int lanes = warpSize;"), "wavefront-macro", "ROCm 7"),
    (kernel("*x = __AMDGCN_WAVEFRONT_SIZE;"), "wavefront-macro", "ROCm 7"),
    (kernel('asm("ld.u32 %0, [%1];" : "=r"(*x) : "l"(x));'), "cuda-only-code", "PTX"),
    (kernel("cudaStream_t stream;"), "cuda-only-code", "CUDA's cudaStream_t"),
    (kernel("*x = hipDeviceProp_t().gcnArch;"), "api-removed", "gcnArch has been removed"),
    (kernel("*x = HIP_R_2F_E1M0;"), "api-not-in-this-rocm", "no HIP_R_2F_E1M0"),
    (
        kernel("*x = __builtin_amdgcn_permlane64(*x);"),
        "instruction-not-on-target",
        "that gfx90a does not have",
    ),
    (
        kernel("__shared__ volatile int all[99999]; all[*x] = 1;"),
        "kernel-too-large",
        "LDS",
    ),
    (f"set -x; {COMPILE} --expt-relaxed-constexpr empty.hip", "nvcc-flag", "CUDA only"),
    (
        "echo '#include <hip/hip_runtime.h>' | g++ -isystem $ROCM_PATH/include -c -xc++ -",
        "no-hip-platform",
        "-D__HIP_PLATFORM_AMD__",
    ),
    ("echo 'int hipFree(); int main() { hipFree(); }' | gcc -xc -", "hip-not-linked", "-lamdhip64"),
    ("$PYTHON -S -c 'import flash_attn_2_cuda'", "flash-attention-backend", "TRITON_AMD_ENABLE"),
    ("$PYTHON -S -c 'import aiter.ops'", "flash-attention-aiter", "hipbuild wheel flash-attention"),
    ("$PYTHON -S -c 'import torch'", "no-torch", "requires.torch"),
    ("$PYTHON -S -m pip", "no-pip", "wheel.requires"),
]


@pytest.mark.parametrize(("script", "kind", "phrase"), SCRIPTS, ids=[each[1] for each in SCRIPTS])
def test_compiler_loader_and_shell_errors_are_explained(causes_of, script, kind, phrase):
    first, *others = causes_of(script)
    assert first.kind == kind
    assert phrase in f"{first.cause} {first.cure}"
    assert all(other.follows for other in others)


@pytest.mark.parametrize(
    ("text", "script", "kinds"),
    [
        (HIP_PROJECT, "HIPCXX=$ROCM_PATH/bin/hipcc cmake .", ["hipcc-as-compiler"]),
        (
            HIP_PROJECT,
            'HIPFLAGS="$FLAGS" cmake . -DCMAKE_HIP_COMPILER_ROCM_ROOT=$PWD',
            ["no-hip-package"],
        ),
        (
            HIP_PROJECT,
            'HIPFLAGS="$FLAGS -nostdinc++" cmake .; cat CMakeFiles/*.yaml; false',
            ["no-cxx-headers", "unidentified-compiler"],
        ),
        (
            "project(p NONE)\nfind_package(rocjpeg REQUIRED)",
            "cmake .",
            ["missing-component"],
        ),
    ],
    ids=lambda value: value[0] if isinstance(value, list) else "",
)
def test_cmake_errors_are_explained(causes_of, text, script, kinds):
    Path("CMakeLists.txt").write_text(text)
    assert [cause.kind for cause in causes_of(script)] == kinds


def test_uv_errors_are_explained(project, torch_index, causes_of):
    project.file.write_text(
        PYPROJECT.replace('"peft"', '"torch==2.10.0"')
        + f'[tool.uv]\nindex = [{{ name = "rocm", url = "{torch_index}", explicit = true }}]\n'
        'sources.torch.index = "rocm"\n'
    )
    (cause,) = causes_of("$UV lock")
    assert (cause.kind, cause.cause[:40]) == (
        "uv-triton",
        "ROCm torch requires pytorch-triton-rocm ",
    )

    project.file.write_text(PYPROJECT)
    wheel = wheel_of(Path("numpy-2-py3-none-any.whl"), {})
    project.uv("add", "--no-sync", wheel)
    wheel_of(wheel, {"numpy/__init__.py": "REBUILT = True"})
    (cause,) = causes_of("$UV sync --frozen --no-cache")
    assert "uv lock --upgrade-package numpy" in cause.cure


def test_a_failed_build_finds_the_cause_in_cmakes_configure_log(
    hipbuild, hip_project, rocm, tmp_path
):
    flag = wrapped_rocm(
        rocm, tmp_path / "rocm", 'case "$*" in *CMake*) set -- "$@" -nostdinc++; esac'
    )
    (hip_project.folder / "CMakeLists.txt").write_text(HIP_PROJECT)
    # CMake identifies the compiler with HIP's headers, as when a setup.py drops hipbuild's defines.
    tables = '[cmake]\ndefine.CMAKE_HIP_COMPILER_ID_FLAGS_ALWAYS = ""'
    error = hipbuild.wheel_fails(4, hip_project.recipe(tables), flag)
    assert "which has no libstdc++ headers" in error["message"]
    assert "host-compiler" in error["hint"]


def test_missing_headers_are_named_though_cmake_has_identified_the_compiler(hipbuild, hip_project):
    (hip_project.folder / "CMakeLists.txt").write_text(HIP_PROJECT)
    error = hipbuild.wheel_fails(4, hip_project.recipe('[cmake]\nenv.HIPFLAGS = "-nostdinc++"'))
    assert "which has no libstdc++ headers" in error["message"]


def test_a_silently_killed_build_is_blamed_on_memory(hipbuild, plain):
    error = hipbuild.wheel_fails(4, plain.recipe('[wheel]\nenv.TINY_SCRIPT = "kill -9 $PPID"'))
    assert "memory" in error["message"]
    (finding,) = hipbuild.ok("explain", error["hint"].partition("log is ")[2])["findings"]
    assert finding["text"] == "exit status 137"
