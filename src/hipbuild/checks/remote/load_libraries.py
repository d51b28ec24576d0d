"""Load libraries with every symbol bound. The last line printed names the one that failed."""

import ctypes
import os
import sys

if __name__ == "__main__":
    for path in sys.argv[1:]:
        print(f"\n{path}", flush=True)
        try:
            ctypes.CDLL(path, os.RTLD_NOW)
        except OSError as error:
            sys.exit(str(error))
    print("\nall loaded", flush=True)
    os._exit(0)  # How ROCm shuts down with no GPU says nothing about the libraries.
