"""Compare torch-cluster's neighbor searches with distances that torch computes on the CPU.

The libraries are loaded directly, because importing torch_cluster needs SciPy.
"""

import os
import sys
from pathlib import Path

import torch
from torch.testing import assert_close

NOT_RUN = 77
# More points than the largest block has threads.
POINTS, QUERIES = 1500, 301
NEIGHBORS, RADIUS = 7, 0.15
ops = torch.ops.torch_cluster


def as_matrix(pairs: torch.Tensor) -> torch.Tensor:
    """Return which points were found for each query. The order of the pairs is unspecified."""
    found = torch.zeros(QUERIES, POINTS, dtype=torch.bool)
    found[tuple(pairs.cpu())] = True
    return found


def compare_searches(device: str) -> None:
    # In float64, rounding does not change which of two points is nearer.
    points, queries = torch.rand(POINTS, 3).double(), torch.rand(QUERIES, 3).double()
    distances = torch.cdist(queries, points)
    points, queries = points.to(device), queries.to(device)

    pairs = ops.knn(points, queries, None, None, NEIGHBORS, False, 1)
    assert_close(as_matrix(pairs), distances <= distances.kthvalue(NEIGHBORS, keepdim=True).values)
    pairs = ops.radius(points, queries, None, None, RADIUS, POINTS, 1)
    assert_close(as_matrix(pairs), distances < RADIUS)
    batches = (torch.tensor([0, size], device=device) for size in (QUERIES, POINTS))
    assert_close(ops.nearest(queries, points, *batches).cpu(), distances.argmin(dim=1))


def check_random_walks(device: str) -> None:
    """Walk on a ring, where each step must lead to one of the two neighbors."""
    nodes = torch.arange(POINTS, device=device)
    neighbors = torch.stack([nodes - 1, nodes + 1], dim=1).flatten() % POINTS
    starts = torch.arange(0, 2 * POINTS + 1, 2, device=device)
    walks, _ = ops.random_walk(starts, neighbors, nodes, 20, 1.0, 1.0)
    assert_close(walks[:, 0], nodes)
    assert_close((walks.cpu().diff() % POINTS).unique(), torch.tensor([1, POINTS - 1]))


def main() -> None:
    # With a CUDA build of torch, the device "cuda" is an NVIDIA card.
    if not torch.version.hip:
        print(f"torch {torch.__version__} is not built for ROCm")
        sys.exit(NOT_RUN)
    for name in ("_knn_cuda.so", "_nearest_cuda.so", "_radius_cuda.so", "_rw_cuda.so"):
        torch.ops.load_library(Path(os.environ["HIPBUILD_ARTIFACT"], "torch_cluster", name))
    torch.manual_seed(0)
    compare_searches("cuda")
    check_random_walks("cuda")
    print("knn, radius and nearest agree with torch, and random walks follow edges")


if __name__ == "__main__":
    main()
