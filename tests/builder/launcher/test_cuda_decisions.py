"""The CUDA layer's decisions that need no compiler: flags, launch brackets and project files."""

import json
import runpy
import shlex
from pathlib import Path

import pytest

from hipbuild.builder.launcher.cuda import layer, nvcc
from hipbuild.builder.launcher.cuda.settings import Layer
from hipbuild.builder.steps.cuda_layer import install_layer, join_launch_brackets
from hipbuild.builder.steps.injection import INJECTED

FAST = "-fgpu-flush-denormals-to-zero -fno-hip-fp32-correctly-rounded-divide-sqrt"


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ("--use_fast_math", FAST),
        ("-use_fast_math --ftz=false", f"{FAST.split()[1]} -fno-gpu-flush-denormals-to-zero"),
        ("--ftz=false -use_fast_math", f"-fno-gpu-flush-denormals-to-zero {FAST.split()[1]}"),
        (
            "--prec-div true --use_fast_math",
            "-fhip-fp32-correctly-rounded-divide-sqrt -fgpu-flush-denormals-to-zero",
        ),
        (
            "-U__CUDA_NO_HALF_OPERATORS__",
            "-U__CUDA_NO_HALF_OPERATORS__ -U__HIP_NO_HALF_OPERATORS__",
        ),
        ("-fmad false", "-Xarch_device -ffp-contract=off"),
        ("-gencode arch=compute_80,code=sm_80 -gencode=arch=compute_90,code=sm_90", ""),
        ("'--generate-code arch=compute_80,code=sm_80' -arch sm_80 -arch=native -code=sm_80", ""),
        ("-maxrregcount 64 --maxrregcount=32 -t4 -t 4 --threads=0 -lineinfo -G", ""),
        (
            "-Xptxas -v --ptxas-options=-O3,-v -Xcudafe --diag_suppress=186 -Xfatbin -compress-all",
            "",
        ),
        ("--expt-relaxed-constexpr -expt-extended-lambda -diag-suppress 20012,186", ""),
        ("-ccbin /usr/bin/g++ -rdc=true -Werror all-warnings -Werror", "-Werror"),
        ("-Xcompiler -fPIC,-Wall -Xcompiler=-fopenmp", "-fPIC -Wall -fopenmp"),
        ("""--compiler-options "'-fPIC -O0'" """, "-fPIC -Xarch_host -O0"),
        ("-Xcompiler -ffast-math,-Wl,-z,now", "-Xarch_host -ffast-math -Wl,-z,now"),
        ("--std c++20 -std c++17 --optimize 3 -O 2", "-std=c++20 -std=c++17 -O3 -O2"),
        ("--define-macro A=1,B --pre-include a.h -x cu", "-DA=1 -DB -include a.h -x hip"),
        ("--default-stream per-thread -dc", "-fgpu-default-stream=per-thread -c"),
    ],
)
def test_nvcc_flags_are_translated(given, expected):
    assert nvcc.translate([*shlex.split(given), "k.hip"]) == [*expected.split(), "k.hip"]


def test_clangs_flags_are_unchanged():
    flags = "-O -O3 -std=c++20 -Werror=return-type -Xclang -G -mllvm -time -o keep -I arch -m64"
    assert nvcc.translate(flags.split()) == flags.split()


def test_an_options_file_is_translated(tmp_path):
    (tmp_path / "options").write_text("-lineinfo\n-DA")
    assert nvcc.translate(["--options-file", str(tmp_path / "options")]) == ["-DA"]


def test_only_an_older_standard_is_raised():
    given = ["-std=c++17", "-std=gnu++1y", "-std=c++23", "-std=c11"]
    assert nvcc.with_standard(given, 20) == ["-std=c++20", "-std=gnu++20", *given[2:]]


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ("k << <1, 64 >> > (x);", "k <<< 1, 64  >>> (x);"),
        ("k<T> < < <n >> 1, f<4> > > >(x);", "k<T> <<<  n >> 1, f<4>   >>>(x);"),
        ("k<<<dim3{1},\n2>> >(x);", "k<<<dim3{1},\n2 >>>(x);"),
        ("#define L k << <1, 2 >> >\n", "#define L k <<< 1, 2  >>>\n"),
        ("#define L k << <1, 2 >> >\r\n", "#define L k <<< 1, 2  >>>\r\n"),
        ("k<<<1, 2>> >\\\n(x);", "k<<<1, 2 >>>\\\n(x);"),
        ("k <<\t<1'000, 2>>\n> /* all */ (x);", "k <<<\t1'000, 2\n>>> /* all */ (x);"),
        ('puts("k << <1, 2 >> >(x)"); // k << <1, 2 >> >(x)', None),
        ('auto s = R"(k << <1, 2 >> >(x))";', None),
        ("friend S& operator  << <A<B<C> > >(S&, T);", None),
        ("x = a << b; f<A<B<C>> >(x >> 1);", None),
    ],
)
def test_only_launches_get_their_brackets_joined(given, expected):
    assert join_launch_brackets(given) == (expected or given)


@pytest.mark.parametrize(
    ("pattern", "path", "expected"),
    [
        ("csrc/cuda/sum_cuda.cu", "/p/csrc/hip/sum_hip.hip", True),
        ("sum.cuh", "/p/csrc/sum_hip.cuh", True),
        ("csrc/*.hip", "/p/csrc/sum.hip", True),
        ("sum.cu", "/p/sum_hip.hip", False),
        ("*_cuda.cu", "/p/sum.hip", False),
        ("sum.cu", "/p/checksum.hip", False),
    ],
)
def test_a_vouched_pattern_matches_hipifys_copy(pattern, path, expected):
    assert layer.matches(pattern, path) == expected


def install(tmp_path, texts):
    """Install the layer for a project with these files, and return its settings."""
    for name, text in texts.items():
        (tmp_path / "project" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "project" / name).write_text(text)
    install_layer(tmp_path, tmp_path / "project", tmp_path, standard=17, vouched=[], targets=[])
    return Layer(**json.loads((tmp_path / "tools/cuda-compat/layer.json").read_text()))


def test_included_files_are_followed_whatever_their_suffix(tmp_path):
    texts = {
        "cuda/k.cu": '#include "first.def"',
        "cuda/first.def": '#include "second"\n#include <device_launch_parameters.h>',
        "cuda/second": "k << <1, 2 >> >(x);",
        "cuda/notes.txt": "k << <1, 2 >> >(x);",
    }
    settings = install(tmp_path, texts)
    assert json.loads((tmp_path / "hipbuild_hipify.json").read_text()) == ["first.def", "second"]
    assert "<<<" in (tmp_path / "project/cuda/second").read_text()
    assert "<<<" not in (tmp_path / "project/cuda/notes.txt").read_text()
    assert Path(settings.directory, "include/device_launch_parameters.h").exists()


@pytest.mark.parametrize(
    ("texts", "expected"),
    [
        ({"a.cpp": "int n = at::cuda::getCurrentDeviceProperties()->warpSize;"}, ["a.cpp"]),
        ({"a.cpp": '#include "b.h"', "b.h": '#include "c.h"', "c.h": "C10_WARP_SIZE"}, ["c.h"]),
        ({"a.cu": "int block_size() { return C10_WARP_SIZE; }"}, ["a.cu"]),
        ({"a.py": "p = torch.cuda.get_device_properties(0)\nrun(p.warp_size)"}, ["a.py"]),
        ({"a.py": 'getattr(torch.cuda.get_device_properties(0), "warp_size", 32)'}, ["a.py"]),
        ({"a.py": "WARP_SIZE = 64 if torch.version.hip else 32"}, ["a.py"]),
        ({"a.py": "run(config.warp_size)"}, []),
        ({"a.cu": '#include "b.h"\n__global__ void k();', "b.h": "C10_WARP_SIZE"}, []),
        ({"a.cpp": "// properties.warpSize", "tests/b.cpp": "properties.warpSize"}, []),
    ],
)
def test_host_code_that_gets_the_wavefronts_size_is_found(texts, expected, tmp_path):
    assert [Path(file).name for file, *_ in install(tmp_path, texts).host_queries] == expected


@pytest.mark.parametrize(
    ("source", "torchs_name", "expected"),
    [
        ("src/op.cpp", "src/op_hip.cpp", "src/op_host_hip.cpp"),
        ("src/op_cuda.cu", "src/op_hip.hip", "src/op_hip.hip"),
        ("src/op.h", "src/op_hip.h", "src/op_hip.h"),
        ("op.cpp", "op_hip.cpp", "op_hip.cpp"),
    ],
)
def test_hipify_gives_two_sources_different_names(tmp_path, source, torchs_name, expected):
    (tmp_path / "src").mkdir()
    (tmp_path / "src/op_cuda.cu").touch()
    distinct_path = runpy.run_path(str(INJECTED / "hipbuild_hipify.py"))["_distinct_path"]
    assert distinct_path(lambda _: torchs_name, tmp_path, source) == expected
