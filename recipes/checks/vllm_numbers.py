"""Compare kernels from vLLM's three main libraries with torch on the CPU.

Most of them reduce across a wavefront, so they would show a wrong wavefront size. The libraries
are loaded directly, because importing vllm needs all of its dependencies.
"""

import os
import sys
from pathlib import Path

import torch
from torch.testing import assert_close

NOT_RUN = 77
LIBRARIES = ("_C_stable_libtorch", "_moe_C_stable_libtorch", "_rocm_C")
# vLLM uses its own matrix kernels only on these GPUs.
WITH_SKINNY_GEMM = ("gfx90a", "gfx942", "gfx950", "gfx11", "gfx120")
FLOAT16 = {"rtol": 1e-2, "atol": 1e-2}


def compare_rms_norm(device: str) -> None:
    rows, weight = torch.randn(7, 4096).half(), torch.randn(4096).half()
    result = torch.empty_like(rows, device=device)
    torch.ops._C.rms_norm(result, rows.to(device), weight.to(device), 1e-6)
    scale = (rows.float().square().mean(dim=1, keepdim=True) + 1e-6).rsqrt()
    assert_close(result.cpu().float(), rows.float() * scale * weight.float(), **FLOAT16)


def compare_silu_and_mul(device: str) -> None:
    rows = torch.randn(7, 2048).half()
    result = torch.empty(7, 1024, dtype=torch.half, device=device)
    torch.ops._C.silu_and_mul(result, rows.to(device))
    gate, up = rows.float().chunk(2, dim=1)
    assert_close(result.cpu().float(), gate * gate.sigmoid() * up, **FLOAT16)


def compare_topk_softmax(device: str) -> None:
    scores = torch.randn(33, 64)
    weights = torch.empty(33, 4, device=device)
    experts, places = (torch.empty(33, 4, dtype=torch.int32, device=device) for _ in range(2))
    torch.ops._moe_C.topk_softmax(weights, experts, places, scores.to(device), False, None, None)
    expected = scores.softmax(dim=1).topk(4)
    assert_close(weights.cpu(), expected.values, rtol=1e-4, atol=1e-6)
    assert_close(experts.cpu().long(), expected.indices)


def compare_skinny_gemm(device: str, compute_units: int) -> None:
    weight, rows = (torch.randn(512, 1024) / 32).half(), torch.randn(2, 1024).half()
    result = torch.ops._rocm_C.wvSplitK(weight.to(device), rows.to(device), None, compute_units)
    assert_close(result.cpu().float(), rows.float() @ weight.float().T, **FLOAT16)


def main(target: str) -> None:
    # With a CUDA build of torch, the device "cuda" is an NVIDIA card.
    if not torch.version.hip:
        print(f"torch {torch.__version__} is not built for ROCm")
        sys.exit(NOT_RUN)
    for name in LIBRARIES:
        (library,) = Path(os.environ["HIPBUILD_ARTIFACT"], "vllm").glob(f"{name}.*.so")
        torch.ops.load_library(library)
    torch.manual_seed(0)
    compare_rms_norm("cuda")
    compare_silu_and_mul("cuda")
    compare_topk_softmax("cuda")
    compared = "rms_norm, silu_and_mul, topk_softmax"
    if target.startswith(WITH_SKINNY_GEMM):
        compare_skinny_gemm("cuda", torch.cuda.get_device_properties(0).multi_processor_count)
        compared += ", wvSplitK"
    print(f"{compared} agree with torch")


if __name__ == "__main__":
    main(sys.argv[1])
