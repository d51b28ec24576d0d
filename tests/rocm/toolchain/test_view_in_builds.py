"""Complete builds with a view of the managed ROCm."""

from support.wheels import member

KERNEL = """
#include <hip/hip_runtime.h>
__global__ void twice(float* x) { x[threadIdx.x] *= 2; }
#if __has_include(<rocprim/rocprim.hpp>)
extern "C" const char* way() { return "with rocPRIM"; }
#endif
"""


def test_an_installed_component_is_visible_only_if_declared(hipbuild, hip_project, managed):
    managed.provide(["rocprim"])
    (hip_project.folder / "kernel.hip").write_text(KERNEL)
    assert b"with rocPRIM" not in member(hipbuild.wheel(hip_project.recipe()), ".so")
    declaring = hip_project.recipe('[requires]\ncomponents = ["rocprim"]')
    assert b"with rocPRIM" in member(hipbuild.wheel(declaring), ".so")
