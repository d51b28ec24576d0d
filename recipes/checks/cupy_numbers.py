"""Compare CuPy's precompiled kernels with NumPy: sorting, reductions, scans and random numbers.

CuPy compiles most kernels at run time, with the user's ROCm. They are not part of the wheel, so
this script avoids them: it computes only with the three modules that contain device code.
"""

import sys

import cupy
import numpy as np
from cupy.cuda import cub

# Around one wavefront of 32 and of 64 lanes, and enough for many blocks.
SIZES = (31, 33, 63, 65, 1000, 300_007)
DTYPES = ("int32", "int64", "float32", "float64")
SAMPLES = 1 << 20


def compare(name: str, actual: cupy.ndarray, expected: np.ndarray) -> None:
    if wrong := np.count_nonzero(actual.get() != expected):
        sys.exit(f"{name}: {wrong} of {np.size(expected)} values differ from NumPy's")


def check_algorithms(size: int, dtype: str) -> None:
    # Sums of small integers are exact in any order, even as float32.
    values = np.random.default_rng(size).integers(-50, 51, size).astype(dtype)
    case = f"of {size} {dtype} values"

    in_place = cupy.asarray(values)
    in_place.sort()
    compare(f"sort {case}", in_place, np.sort(values))
    compare(f"argsort {case}", cupy.asarray(values).argsort(), values.argsort(kind="stable"))

    reductions = {"sum": cub.CUPY_CUB_SUM, "min": cub.CUPY_CUB_MIN, "max": cub.CUPY_CUB_MAX}
    for name, operation in reductions.items():
        result = cub.device_reduce(cupy.asarray(values), operation, (0,), ())
        compare(f"{name} {case}", result, getattr(values, name)())
    sums = cub.device_scan(cupy.asarray(values), cub.CUPY_CUB_CUMSUM)
    compare(f"cumsum {case}", sums, values.cumsum())


def check_random_numbers() -> None:
    samples = cupy.random.default_rng(0).random(SAMPLES).get()
    counts, _ = np.histogram(samples, bins=16, range=(0, 1))
    expected = SAMPLES / len(counts)
    # Ten standard deviations, so that a correct generator never fails.
    if counts.sum() != SAMPLES or np.abs(counts - expected).max() > 10 * expected**0.5:
        sys.exit("the random numbers are not uniform between 0 and 1")


def main() -> None:
    for size in SIZES:
        for dtype in DTYPES:
            check_algorithms(size, dtype)
    check_random_numbers()
    print("sorts, reductions and scans agree with NumPy, and the random numbers are uniform")


if __name__ == "__main__":
    main()
