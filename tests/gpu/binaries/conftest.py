import pytest
from support.compiled import FAT, KERNELS, Compiler

SPILLING = """
__global__ __attribute__((amdgpu_flat_work_group_size(1024, 1024))) void spilling(volatile int* x) {
  int kept[200];
  _Pragma("unroll") for (int i = 0; i < 200; ++i) kept[i] = x[i];
  _Pragma("unroll") for (int i = 0; i < 200; ++i) x[i] = kept[199 - i];
}
"""


@pytest.fixture(scope="session")
def built(rocm, tmp_path_factory):
    compiler = Compiler(rocm, tmp_path_factory.mktemp("binaries"))
    compiler.hip("fat.o", FAT)
    compiler.hip("packed.o", FAT, "--offload-compress")
    compiler.hip("thin.o", "gfx1100")
    compiler.hip("bundle.co", "gfx942")
    compiler.hip("packed.co", "gfx942", "--offload-compress")
    compiler.hip("loose.hsaco", "gfx942:xnack-", source=KERNELS + SPILLING)
    compiler.run("-shared", "fat.o", "packed.o", "-lamdhip64", "-o", "fat.so")
    compiler.run("-shared", "fat.o", "thin.o", "-Wl,-rpath,/build::", "-o", "mixed.so")
    compiler.cpp("cpu.so", "int answer = 42;")
    compiler.tool("llvm-ar", "rc", "static.a", "fat.o", "thin.o")
    return compiler
