"""One HIP kernel, called through ctypes."""

import ctypes
from pathlib import Path

_library = ctypes.CDLL(str(Path(__file__).with_name("libsaxpy.so")))
_library.saxpy.argtypes = [ctypes.c_float, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_int]


def saxpy(a: float, x: int, y: int, count: int) -> None:
    """y += a * x, for device addresses such as a torch tensor's `data_ptr()`."""
    if status := _library.saxpy(a, x, y, count):
        raise RuntimeError(f"HIP error {status}")
