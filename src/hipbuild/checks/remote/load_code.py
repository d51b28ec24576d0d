"""Have HIP load device code on the virtual GPU, and look its kernels up. No kernel is launched.

The arguments are HIP's library, and a JSON file with a list of bundles. Each one's number is
printed before it is loaded. The last line says how it went.
"""

import ctypes
import json
import os
import sys
from pathlib import Path
from typing import NoReturn

NOT_RUN = 77


def _end(status: int, text: str) -> NoReturn:
    print(text, file=sys.stderr if status == 1 else sys.stdout, flush=True)
    os._exit(status)  # How the runtime shuts down says nothing about the code.


def _start(library: str) -> ctypes.CDLL:
    if not hasattr(ctypes.CDLL(None), "virtual_gpu_is_loaded"):
        _end(NOT_RUN, "the loader did not preload its driver")  # HIP would open a real GPU.
    try:
        hip = ctypes.CDLL(library)
    except OSError as error:
        _end(NOT_RUN, str(error))
    hip.hipGetErrorString.restype = ctypes.c_char_p
    name = ctypes.create_string_buffer(256)
    if not hasattr(hip, "hipDeviceGetName") or hip.hipDeviceGetName(name, len(name), 0):
        _end(NOT_RUN, "the runtime does not see it")
    if b"Virtual" not in name.value:
        _end(NOT_RUN, "the runtime sees another GPU")
    return hip


def _main(library: str, work: str) -> None:
    hip = _start(library)
    for number, bundle in enumerate(json.loads(Path(work).read_text())):
        print(f"\nloading {number}", flush=True)
        with Path(bundle["file"]).open("rb") as file:
            file.seek(bundle["offset"])
            image = file.read(bundle["size"])
        module, function = ctypes.c_void_p(), ctypes.c_void_p()
        if status := hip.hipModuleLoadData(ctypes.byref(module), image):
            _end(1, hip.hipGetErrorString(status).decode())
        for kernel in bundle["kernels"]:
            if status := hip.hipModuleGetFunction(ctypes.byref(function), module, kernel.encode()):
                _end(1, f"{kernel}: {hip.hipGetErrorString(status).decode()}")
        hip.hipModuleUnload(module)
    version = ctypes.c_int()
    hip.hipRuntimeGetVersion(ctypes.byref(version))
    _end(0, "\nall loaded, by HIP {}.{}".format(*divmod(version.value // 10**5, 100)))


if __name__ == "__main__":
    _main(*sys.argv[1:])
