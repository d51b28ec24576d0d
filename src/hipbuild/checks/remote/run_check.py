"""Run a recipe's check script, and print `MARKER` if it fails by `sys.exit` or an assertion.

The arguments are the script and its own arguments. Python exits with 1 both for `sys.exit(1)` and
for an uncaught exception, so the exit status cannot distinguish a wrong answer from an error.
"""

import os
import runpy
import sys
import traceback
from pathlib import Path

MARKER = "hipbuild-verdict"


def _is_verdict(error: BaseException, script: str) -> bool:
    """Return whether the script raised `error` on purpose, with `sys.exit` or an assertion."""
    frames = traceback.extract_tb(error.__traceback__)
    script_frames = [index for index, frame in enumerate(frames) if frame.filename == script]
    if not script_frames:
        return False
    callee = next(iter(frames[script_frames[-1] + 1 :]), None)
    if isinstance(error, AssertionError):
        # torch.testing.assert_close counts. torch's own assertion that it has no GPU does not.
        return callee is None or callee.name.startswith("assert")
    if not isinstance(error, SystemExit):
        return False
    if error.__context__:  # As in `except ImportError: sys.exit(1)`.
        return _is_verdict(error.__context__, script)
    # The built-in `exit` is written in Python, so it has a frame.
    return callee is None or "_sitebuiltins" in callee.filename


def _main() -> None:
    del sys.argv[0]
    script = sys.argv[0]
    sys.path[0] = str(Path(script).parent)
    try:
        runpy.run_path(script, run_name="__main__")
    except BaseException as error:
        if _is_verdict(error, script):
            os.write(1, f"{MARKER}\n".encode())
        raise


if __name__ == "__main__":
    _main()
