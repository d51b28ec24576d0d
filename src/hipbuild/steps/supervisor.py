"""A program that runs one build step, and leaves none of the step's processes behind.

Its arguments are hipbuild's process id, a lock file, `network` or `no-network`, and the step.
It starts in a Python without site-packages, and so imports only the standard library.
"""

import ctypes
import fcntl
import os
import signal
import socket
import struct
import sys
from contextlib import suppress
from pathlib import Path

_NEW_USERS, _NEW_NETWORK = 0x10000000, 0x40000000
_SET_FLAGS, _UP = 0x8914, 1
_SIGNAL_WHEN_PARENT_DIES, _ADOPT_ORPHANS = 1, 36

_libc = ctypes.CDLL(None, use_errno=True)


def _main(parent: str, lock_file: str, network: str, *command: str) -> int:
    if network == "no-network":
        _leave_the_network()
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    _libc.prctl(_ADOPT_ORPHANS, 1, 0, 0, 0)
    _libc.prctl(_SIGNAL_WHEN_PARENT_DIES, signal.SIGTERM, 0, 0, 0)
    if os.getppid() != int(parent):  # It died before it could be watched.
        return 1
    _hold_with_all_children(lock_file)
    try:
        return _run(command)
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        _kill_all_descendants()


def _leave_the_network() -> None:
    """Enter a network namespace that has only loopback."""
    user, group = os.geteuid(), os.getegid()
    if _libc.unshare(_NEW_NETWORK):
        # That takes root, or a user namespace. In it the user stays who they are.
        if _libc.unshare(_NEW_USERS | _NEW_NETWORK):
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
        Path("/proc/self/setgroups").write_text("deny")
        Path("/proc/self/uid_map").write_text(f"{user} {user} 1")
        Path("/proc/self/gid_map").write_text(f"{group} {group} 1")
    with socket.socket() as any_socket:
        fcntl.ioctl(any_socket, _SET_FLAGS, struct.pack("16sH22x", b"lo", _UP))


def _hold_with_all_children(lock_file: str) -> None:
    """Take a lock that the step inherits. If this program is killed too, it tells on the step."""
    with suppress(OSError):  # Some cluster file systems have no locks.
        descriptor = os.open(lock_file, os.O_RDWR | os.O_CREAT, 0o600)
        os.set_inheritable(descriptor, True)
        fcntl.flock(descriptor, fcntl.LOCK_SH)


def _run(command: tuple[str, ...]) -> int:
    ignored_by_python = (signal.SIGPIPE, signal.SIGXFSZ)
    try:
        step = os.posix_spawnp(command[0], command, os.environ, setsigdef=ignored_by_python)
    except OSError as error:
        sys.exit(f"error: cannot run {command[0]}: {error.strerror}")
    while True:
        ended, status = os.wait()
        if ended == step:
            code = os.waitstatus_to_exitcode(status)
            return code if code >= 0 else 128 - code


def _kill_all_descendants() -> None:
    """Kill the children, whose own children then become this program's, until none is left."""
    with suppress(PermissionError):  # One has become another user.
        while children := _children():
            for child in children:
                os.kill(child, signal.SIGKILL)
                os.waitpid(child, 0)


def _children() -> list[int]:
    children = []
    for process in Path("/proc").iterdir():
        with suppress(OSError, ValueError, IndexError):  # It has ended, or is no process.
            parent = (process / "stat").read_bytes().rpartition(b")")[2].split()[1]
            if int(parent) == os.getpid():
                children.append(int(process.name))
    return children


if __name__ == "__main__":
    sys.exit(_main(*sys.argv[1:]))
