"""A program that runs one build step, and then kills any of its processes that remain.

Its arguments are hipbuild's process id, a lock file, and the step's command.
It starts in a Python without site-packages, and so imports only the standard library.
"""

import ctypes
import fcntl
import os
import signal
import sys
from contextlib import suppress
from pathlib import Path

_SIGNAL_WHEN_PARENT_DIES, _ADOPT_ORPHANS = 1, 36

_libc = ctypes.CDLL(None, use_errno=True)


def _main(parent: str, lock_file: str, *command: str) -> int:
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    _libc.prctl(_ADOPT_ORPHANS, 1, 0, 0, 0)
    _libc.prctl(_SIGNAL_WHEN_PARENT_DIES, signal.SIGTERM, 0, 0, 0)
    if os.getppid() != int(parent):  # hipbuild died before the signal was set up.
        return 1
    _take_inherited_lock(lock_file)
    if "HIPBUILD_CHECK_ONLY" in os.environ:  # launcher/check_only.py explains it.
        os.environ["HIPBUILD_CHECK_ONLY"] = str(os.fstat(sys.stderr.fileno()).st_ino)
    try:
        return _run(command)
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        _kill_all_descendants()


def _take_inherited_lock(lock_file: str) -> None:
    """Lock `lock_file` with a descriptor that the build step inherits.

    The file then stays locked while the step runs, even if this process is killed.
    """
    with suppress(OSError):  # Some cluster file systems have no locks.
        descriptor = os.open(lock_file, os.O_RDWR | os.O_CREAT, 0o600)
        os.set_inheritable(descriptor, True)
        fcntl.flock(descriptor, fcntl.LOCK_SH)


def _run(command: tuple[str, ...]) -> int:
    step = os.posix_spawn(command[0], command, os.environ)
    while True:
        ended, status = os.wait()
        if ended == step:
            code = os.waitstatus_to_exitcode(status)
            return code if code >= 0 else 128 - code


def _kill_all_descendants() -> None:
    """Kill child processes until none is left. Orphans become children of this process."""
    with suppress(PermissionError):  # A child has switched to another user.
        while children := _children():
            for child in children:
                os.kill(child, signal.SIGKILL)
                os.waitpid(child, 0)


def _children() -> list[int]:
    children = []
    for process in Path("/proc").iterdir():
        with suppress(OSError, ValueError, IndexError):  # It has exited, or is not a process.
            parent = (process / "stat").read_bytes().rpartition(b")")[2].split()[1]
            if int(parent) == os.getpid():
                children.append(int(process.name))
    return children


if __name__ == "__main__":
    sys.exit(_main(*sys.argv[1:]))
