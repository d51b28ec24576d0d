"""Load libraries with every symbol bound. The last line printed names the one that failed.

The arguments are their paths. Among them, the word `torch` stands for `import torch`.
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
    print(f"\nall loaded, with {len(runtimes)} of HIP", flush=True)
    os._exit(0)  # How ROCm shuts down with no GPU says nothing about the libraries.
