"""Print a HIP runtime's version and its GPUs' targets. Unlike the probe, this needs no compiler."""

import ctypes
import json
import re
import sys
from pathlib import Path

NOT_RUN = 77
LARGER_THAN_ANY_PROPERTIES = 1 << 14
NAME_SIZE = 256


def _give_up(reason: object) -> None:
    print(reason)
    sys.exit(NOT_RUN)


def _target_of(hip: ctypes.CDLL, index: int) -> str:
    # The structure differs between releases. After the name, only the target reads like one.
    ask = getattr(hip, "hipGetDevicePropertiesR0600", None) or hip.hipGetDeviceProperties
    properties = ctypes.create_string_buffer(LARGER_THAN_ANY_PROPERTIES)
    status = ask(properties, index)
    target = re.search(rb"gfx\d[\w:+-]+", properties.raw[NAME_SIZE:])
    if status or not target:
        sys.exit(f"HIP cannot describe GPU {index} (error {status})")
    return target[0].decode()


def _main(library: str) -> None:
    try:
        hip = ctypes.CDLL(library)
    except OSError as error:
        _give_up(error)
    count, version = ctypes.c_int(), ctypes.c_int()
    if status := hip.hipGetDeviceCount(ctypes.byref(count)):
        hip.hipGetErrorString.restype = ctypes.c_char_p
        _give_up(hip.hipGetErrorString(status).decode())
    if not count.value:
        _give_up("the runtime counts none")
    hip.hipRuntimeGetVersion(ctypes.byref(version))
    targets = [_target_of(hip, index) for index in range(count.value)]
    maps = Path("/proc/self/maps").read_text(errors="replace").splitlines()
    loaded = next(line.split(None, 5)[5] for line in maps if "/libamdhip64" in line)
    release = divmod(version.value // 10**5, 100)
    print(json.dumps({"hip": release, "targets": targets, "library": loaded}))


if __name__ == "__main__":
    _main(sys.argv[1])
