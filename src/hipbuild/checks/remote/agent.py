"""Run programs for hipbuild on the machine with the GPU, each with a time limit.

The agent reads one JSON request per line, and replies to each. All checks therefore share one Slurm
allocation, and time in the queue does not count against their limits. Like the other scripts here,
it runs in the user's Python (3.9 or later) and uses only the standard library.
"""

import contextlib
import json
import os
import platform
import select
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import IO, Any

MARKER = "hipbuild-agent:"
REPORTED_VARIABLES = (
    *("CUDA_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "HSA_OVERRIDE_GFX_VERSION"),
    *("LD_LIBRARY_PATH", "LD_PRELOAD", "PYTHONPATH"),
)
MAX_OUTPUT_BYTES = 1 << 20


def _reply(**fields: object) -> None:
    sys.stdout.write(f"\n{MARKER}{json.dumps(fields)}\n")
    sys.stdout.flush()


def _tail(output: IO[bytes]) -> str:
    output.seek(max(0, output.seek(0, os.SEEK_END) - MAX_OUTPUT_BYTES))
    return output.read().decode(errors="replace")


def _run(request: "dict[str, Any]", stdout: IO[bytes], stderr: IO[bytes]) -> "int | None":
    """Run a requested command, and return its exit status, or None on a timeout."""
    variables = {**os.environ, **request["variables"]}
    child = subprocess.Popen(
        request["command"],
        cwd=request["folder"],
        env={name: text for name, text in variables.items() if text is not None},
        stdin=subprocess.DEVNULL,
        stdout=stdout,
        stderr=stderr,
        start_new_session=True,
    )
    deadline = time.monotonic() + request["seconds"]
    try:
        while child.poll() is None and time.monotonic() < deadline:
            if select.select([sys.stdin], [], [], 0.005)[0]:
                sys.exit("hipbuild disconnected")
        return child.returncode
    finally:
        # Do not wait: a process that is stuck in the driver cannot be killed.
        with contextlib.suppress(ProcessLookupError):
            os.killpg(child.pid, signal.SIGKILL)


def _set_c_compiler() -> None:
    """Set CC if Triton would not find a C compiler. It only looks for `gcc` and `clang`."""
    if os.environ.get("CC") or shutil.which("gcc") or shutil.which("clang"):
        return
    for pattern in ("cc", "gcc-[0-9]*", "clang-[0-9]*"):
        for directory in os.get_exec_path():
            for path in sorted(Path(directory).absolute().glob(pattern)):
                if os.access(path, os.X_OK):
                    os.environ["CC"] = str(path)
                    return


def _main() -> None:
    _set_c_compiler()
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda *_: sys.exit("stopped by a signal"))
    _reply(
        number=0,
        machine=platform.node(),
        variables={name: os.environ[name] for name in REPORTED_VARIABLES if name in os.environ},
        gpu_access_denied=os.access("/dev/kfd", os.F_OK) and not os.access("/dev/kfd", os.W_OK),
    )
    for request in map(json.loads, sys.stdin):
        with tempfile.TemporaryFile() as stdout, tempfile.TemporaryFile() as stderr:
            try:
                status = _run(request, stdout, stderr)
            except OSError as error:
                status = 127
                message = f"failed to run {error.filename}: {error.strerror}"
                stderr.write(message.encode(errors="replace"))
            texts = {"stdout": _tail(stdout), "stderr": _tail(stderr)}
        _reply(number=request["number"], status=status, **texts)


if __name__ == "__main__":
    _main()
