"""The recipes whose real sdists take long to build. Each must pass all that needs no GPU."""

from pathlib import Path

import pytest
from support.gpus import statuses

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("rocm")]

# To test another recipe, add its name and any more arguments to one of these lists.
TORCH_EXTENSIONS = [
    "causal-conv1d",
    "deepspeed",
    "gsplat",
    "mamba-ssm",
    "mmcv",
    "torch-cluster",
    "torch-scatter",
    "torch-sparse",
    "vllm -o triton-kernels=false",  # No package registry has those.
]
OTHERS = [
    "cupy",
    "pywhispercpp",
    "stable-diffusion-cpp-python",
]

MUST_PASS = ("device-code", "targets", "kernels", "wheel", "libraries", "load", "virtual-gpu")


def check(artifact):
    found = statuses(artifact)
    assert {name: found[name] for name in MUST_PASS} == dict.fromkeys(MUST_PASS, "passed")


@pytest.mark.parametrize("arguments", TORCH_EXTENSIONS)
def test_a_torch_extension(hipbuild, fake_torch, arguments):
    artifact = hipbuild.wheel(*arguments.split(), "--python", fake_torch)
    check(artifact)
    assert ".torch.2.13." in artifact["version"]
    assert Path(artifact["indexes"][0]).parts[-3] == "rocm7.2-torch2.13"


@pytest.mark.parametrize("arguments", OTHERS)
def test_a_project_without_torch(hipbuild, arguments):
    check(hipbuild.wheel(*arguments.split()))


LEFT_BEHIND = {
    "csrc/cuda/k.cu": """#include <library/setup.h>
#  include "spaced.h"
#include "../common/calls.inc"
#define CHOSEN "chosen.h"
#include CHOSEN
namespace fragment {
#include "kernel.inl"
}
void run(float* y) { wait(); fragment::work << <1, FIRST + SECOND + VENDOR >> > (y); }
""",
    "csrc/cuda/spaced.h": '// J\xf6rg\n#include "Bare"\n',
    "csrc/cuda/Bare": "#define FIRST 1\n",
    "csrc/cuda/chosen.h": "#define SECOND 2\n",
    "csrc/cuda/kernel.inl": "__global__ void work(float* y) { y[threadIdx.x] = CUDART_PI_F; }\n",
    "csrc/common/calls.inc": """#include <cuda_runtime.h>
#include <math_constants.h>
inline void wait() { (void)cudaDeviceSynchronize(); }
""",
    "include/library/setup.h": """#if defined(__CUDACC__)
#  if CUDA_VERSION < 7000
#    error "CUDA is too old"
#  endif
#elif defined(__HIP__)
#  define VENDOR 3
#endif
""",
    "module.cpp": """#include <Python.h>
static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "ext", nullptr, -1};
PyMODINIT_FUNC PyInit_ext() { return PyModule_Create(&definition); }
""",
    "setup.py": """import os, setuptools
from torch.utils.cpp_extension import BuildExtension, CUDAExtension
sources, includes = ["module.cpp", "csrc/cuda/k.cu"], [os.path.abspath("include")]
setuptools.setup(name="ext", version="1", packages=[], cmdclass={"build_ext": BuildExtension},
                 ext_modules=[CUDAExtension("ext", sources, include_dirs=includes)])
""",
}


def test_files_that_hipify_leaves_behind_or_breaks(hipbuild, fake_torch):
    for name, text in LEFT_BEHIND.items():
        Path("ext", name).parent.mkdir(parents=True, exist_ok=True)
        Path("ext", name).write_text(text, encoding="latin-1")
    check(hipbuild.wheel("./ext", "--python", fake_torch))
