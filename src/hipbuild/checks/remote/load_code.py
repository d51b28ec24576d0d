"""Load device code on the virtual GPU and look up its kernels, without launching any.

Usage: load_code.py HIP_LIBRARY BUNDLES_JSON

Each bundle's index is printed before it is loaded. The last line reports the outcome.
"""

import ctypes
import json
import os
import sys
from pathlib import Path
from typing import NoReturn

NOT_RUN = 77


def _exit(status: int, text: str) -> NoReturn:
    print(text, file=sys.stderr if status == 1 else sys.stdout, flush=True)
    os._exit(status)  # Skip the runtime's shutdown, which says nothing about the code.


def _load_hip(library: str) -> ctypes.CDLL:
    if not hasattr(ctypes.CDLL(None), "virtual_gpu_is_loaded"):
        # Without the driver, HIP would open a real GPU.
        _exit(NOT_RUN, "the loader did not preload the virtual GPU driver")
    try:
        hip = ctypes.CDLL(library)
    except OSError as error:
        _exit(NOT_RUN, str(error))
    hip.hipGetErrorString.restype = ctypes.c_char_p
    name = ctypes.create_string_buffer(256)
    if not hasattr(hip, "hipDeviceGetName") or hip.hipDeviceGetName(name, len(name), 0):
        _exit(NOT_RUN, "the runtime does not detect the virtual GPU")
    if b"Virtual" not in name.value:
        _exit(NOT_RUN, "the runtime detects a different GPU")
    return hip


def _main(library: str, bundles_file: str) -> None:
    hip = _load_hip(library)
    for number, bundle in enumerate(json.loads(Path(bundles_file).read_text())):
        print(f"\nloading {number}", flush=True)
        with Path(bundle["file"]).open("rb") as file:
            file.seek(bundle["offset"])
            image = file.read(bundle["size"])
        module, function = ctypes.c_void_p(), ctypes.c_void_p()
        if status := hip.hipModuleLoadData(ctypes.byref(module), image):
            _exit(1, hip.hipGetErrorString(status).decode())
        for kernel in bundle["kernels"]:
            if status := hip.hipModuleGetFunction(ctypes.byref(function), module, kernel.encode()):
                _exit(1, f"{kernel}: {hip.hipGetErrorString(status).decode()}")
        hip.hipModuleUnload(module)
    version = ctypes.c_int()
    hip.hipRuntimeGetVersion(ctypes.byref(version))
    _exit(0, "\nall loaded, by HIP {}.{}".format(*divmod(version.value // 10**5, 100)))


if __name__ == "__main__":
    _main(*sys.argv[1:])
