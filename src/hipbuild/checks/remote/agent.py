"""Runs programs for hipbuild on the machine with the GPU, each under a time limit.

It reads one JSON request a line, and answers each. So one Slurm allocation serves all checks, and
time in the queue counts against none. Like its neighbours, it runs in the user's Python, from 3.9
on, and needs only the standard library.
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

MARK = "hipbuild-agent:"
REPORTED = (
    *("CUDA_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "HSA_OVERRIDE_GFX_VERSION"),
    *("LD_LIBRARY_PATH", "LD_PRELOAD", "PYTHONPATH"),
)
KEPT_BYTES = 1 << 20


def _answer(**fields: object) -> None:
    sys.stdout.write(f"\n{MARK}{json.dumps(fields)}\n")
    sys.stdout.flush()


def _end_of(output: IO[bytes]) -> str:
    output.seek(max(0, output.seek(0, os.SEEK_END) - KEPT_BYTES))
    return output.read().decode(errors="replace")


def _run(request: "dict[str, Any]", stdout: IO[bytes], stderr: IO[bytes]) -> "int | None":
    """Return the exit status, or None if the time is up."""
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
                sys.exit("hipbuild has gone")
        return child.returncode
    finally:
        # One that is stuck in the driver cannot be killed, so none is awaited.
        with contextlib.suppress(ProcessLookupError):
            os.killpg(child.pid, signal.SIGKILL)


def _offer_c_compiler() -> None:
    """Set CC where Triton would find no C compiler: it looks only for gcc and clang."""
    if os.environ.get("CC") or shutil.which("gcc") or shutil.which("clang"):
        return
    for pattern in ("cc", "gcc-[0-9]*", "clang-[0-9]*"):
        for folder in os.get_exec_path():
            for path in sorted(Path(folder).absolute().glob(pattern)):
                if os.access(path, os.X_OK):
                    os.environ["CC"] = str(path)
                    return


def _main() -> None:
    _offer_c_compiler()
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda *_: sys.exit("stopped by a signal"))
    _answer(
        number=0,
        machine=platform.node(),
        variables={name: os.environ[name] for name in REPORTED if name in os.environ},
        gpu_is_barred=os.access("/dev/kfd", os.F_OK) and not os.access("/dev/kfd", os.W_OK),
    )
    for request in map(json.loads, sys.stdin):
        with tempfile.TemporaryFile() as stdout, tempfile.TemporaryFile() as stderr:
            try:
                status = _run(request, stdout, stderr)
            except OSError as error:
                status = 127
                message = f"cannot run {error.filename}: {error.strerror}"
                stderr.write(message.encode(errors="replace"))
            texts = {"stdout": _end_of(stdout), "stderr": _end_of(stderr)}
        _answer(number=request["number"], status=status, **texts)


if __name__ == "__main__":
    _main()
