"""Compare torch-sparse's matrix products and index conversions with dense torch on the CPU.

The products give each row 32 lanes, so they would show a shuffle that crosses into the next row.
The libraries are loaded directly, because importing torch_sparse needs torch-scatter and SciPy.
"""

import os
import sys
from pathlib import Path

import torch
from torch.testing import assert_close

NOT_RUN = 77
ROWS, COLUMNS, FEATURES = 67, 150, 45
DTYPES = (torch.half, torch.float, torch.double)
ops = torch.ops.torch_sparse


def small_integers(*shape: int) -> torch.Tensor:
    """Return values whose products and sums are exact in any order, even as float16."""
    return torch.randint(-3, 4, shape).double()


def compare(device: str, dtype: torch.dtype) -> None:
    # The first row is empty and the last is full, so rows need different numbers of passes.
    is_set = torch.rand(ROWS, COLUMNS) < torch.linspace(0, 1, ROWS)[:, None]
    sparse = small_integers(ROWS, COLUMNS) * is_set
    dense, gradient = small_integers(COLUMNS, FEATURES), small_integers(ROWS, FEATURES)
    row, column = (indices.contiguous().to(device) for indices in is_set.nonzero().T)

    starts = ops.ind2ptr(row, ROWS)
    assert_close(starts.diff().cpu(), is_set.sum(dim=1))
    assert_close(ops.ptr2ind(starts, len(row)), row)

    values, matrix = sparse[is_set].to(device, dtype).requires_grad_(), dense.to(device, dtype)
    product = ops.spmm_sum(row, starts, column, values, None, None, matrix)
    assert_close(product.cpu().double(), sparse @ dense)
    product.backward(gradient.to(device, dtype))
    assert_close(values.grad.cpu().double(), (gradient @ dense.T)[is_set])

    largest, _ = ops.spmm_max(starts, column, values.detach(), matrix)
    terms = (sparse[:, :, None] * dense).masked_fill(~is_set[:, :, None], -torch.inf)
    assert_close(largest.cpu().double(), terms.amax(dim=1).nan_to_num(neginf=0))


def main() -> None:
    # With a CUDA build of torch, the device "cuda" is an NVIDIA card.
    if not torch.version.hip:
        print(f"torch {torch.__version__} is not built for ROCm")
        sys.exit(NOT_RUN)
    for name in ("_convert_cuda.so", "_spmm_cuda.so"):
        torch.ops.load_library(Path(os.environ["HIPBUILD_ARTIFACT"], "torch_sparse", name))
    torch.manual_seed(0)
    for dtype in DTYPES:
        compare("cuda", dtype)
    print("sparse products, their gradients and index conversions agree with torch")


if __name__ == "__main__":
    main()
