"""Print a HIP library's version and the targets of its GPUs, using ctypes so nothing is built."""

import ctypes
import json
import re
import sys
from pathlib import Path

NOT_RUN = 77
PROPERTIES_BUFFER_SIZE = 1 << 14
NAME_SIZE = 256


def _exit_not_run(reason: object) -> None:
    print(reason)
    sys.exit(NOT_RUN)


def _target_of(hip: ctypes.CDLL, index: int) -> str:
    # The struct's layout varies by release, so search for the target after the name field.
    get_properties = getattr(hip, "hipGetDevicePropertiesR0600", None) or hip.hipGetDeviceProperties
    properties = ctypes.create_string_buffer(PROPERTIES_BUFFER_SIZE)
    status = get_properties(properties, index)
    target = re.search(rb"gfx\d[\w:+-]+", properties.raw[NAME_SIZE:])
    if status or not target:
        sys.exit(f"failed to get the properties of GPU {index} (error {status})")
    return target[0].decode()


def _main(library: str) -> None:
    try:
        hip = ctypes.CDLL(library)
    except OSError as error:
        _exit_not_run(error)
    count, version = ctypes.c_int(), ctypes.c_int()
    if status := hip.hipGetDeviceCount(ctypes.byref(count)):
        hip.hipGetErrorString.restype = ctypes.c_char_p
        _exit_not_run(hip.hipGetErrorString(status).decode())
    if not count.value:
        _exit_not_run("the runtime reports 0 devices")
    hip.hipRuntimeGetVersion(ctypes.byref(version))
    targets = [_target_of(hip, index) for index in range(count.value)]
    maps = Path("/proc/self/maps").read_text(errors="replace").splitlines()
    loaded = next(line.split(None, 5)[5] for line in maps if "/libamdhip64" in line)
    release = divmod(version.value // 10**5, 100)
    print(json.dumps({"hip": release, "targets": targets, "library": loaded}))


if __name__ == "__main__":
    _main(sys.argv[1])
