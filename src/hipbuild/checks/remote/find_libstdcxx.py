"""Print the path of the libstdc++ that this Python loads. A conda Python has its own."""

import ctypes
from pathlib import Path

if __name__ == "__main__":
    ctypes.CDLL("libstdc++.so.6")
    maps = Path("/proc/self/maps").read_text(errors="replace").splitlines()
    print(next(line.split(None, 5)[5] for line in maps if "/libstdc++" in line))
