"""Load libraries with RTLD_NOW. On failure, the last line printed is the library that failed.

The arguments are library paths. The argument `torch` runs `import torch` instead.
"""

import ctypes
import importlib
import os
import re
import sys
from pathlib import Path

if __name__ == "__main__":
    for path in sys.argv[1:]:
        print(f"\n{path}", flush=True)
        try:
            if path == "torch":
                importlib.import_module("torch")
            else:
                ctypes.CDLL(path, os.RTLD_NOW)
        except OSError as error:
            sys.exit(str(error))
    mapped = Path("/proc/self/maps").read_text(errors="replace")
    runtimes = set(re.findall(r" (/.*/libamdhip64[^/\n]*\.so[^/\n]*)$", mapped, re.MULTILINE))
    print(f"\nall loaded; HIP runtimes: {len(runtimes)}", flush=True)
    os._exit(0)  # Skip ROCm's shutdown: without a GPU, it says nothing about the libraries.
