"""A program that gives a command its own network and mounts, and then becomes that command.

Its arguments are `network` or `no-network`, a file that lists the mounts, and the command.
It starts in a Python without site-packages, and so imports only the standard library.
"""

import ctypes
import fcntl
import json
import os
import signal
import socket
import struct
import sys
from pathlib import Path

_NEW_MOUNTS, _NEW_USERS, _NEW_NETWORK = 0x20000, 0x10000000, 0x40000000
_BIND, _RECURSIVE, _SLAVE = 0x1000, 0x4000, 0x80000
_SET_FLAGS, _UP = 0x8914, 1

_libc = ctypes.CDLL(None, use_errno=True)


def _main(network: str, mounts_file: str, *command: str) -> None:
    mounts = json.loads(Path(mounts_file).read_bytes()) if Path(mounts_file).is_file() else {}
    if network == "no-network":
        _unshare(_NEW_NETWORK)
        with socket.socket() as any_socket:
            fcntl.ioctl(any_socket, _SET_FLAGS, struct.pack("16sH22x", b"lo", _UP))
    if mounts:
        _unshare(_NEW_MOUNTS)
        _mount("none", "/", _RECURSIVE | _SLAVE)  # Nothing of this reaches the machine.
        for path, stand_in in mounts["files"].items():
            _mount(stand_in, path, _BIND)
        for path, target in mounts["links"].items():
            _add_link(Path(path), target)
    for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored_by_python, signal.SIG_DFL)
    try:
        os.execvp(command[0], command)
    except OSError as error:
        sys.exit(f"error: cannot run {command[0]}: {error.strerror}")


def _unshare(kind: int) -> None:
    """Enter a new namespace. That takes root, or a user namespace, where the user stays as is."""
    user, group = os.geteuid(), os.getegid()
    if _libc.unshare(kind):
        _check(_libc.unshare(_NEW_USERS | kind))
        Path("/proc/self/setgroups").write_text("deny")
        Path("/proc/self/uid_map").write_text(f"{user} {user} 1")
        Path("/proc/self/gid_map").write_text(f"{group} {group} 1")


def _add_link(link: Path, target: str) -> None:
    """Make a link in a folder that is not ours, by covering that with a copy of its entries."""
    folder = link.parent
    if f" {folder} autofs " in Path("/proc/self/mounts").read_text(errors="replace"):
        sys.exit(f"error: the entries of {folder} are mounted on demand")
    beneath = Path(f"/proc/self/fd/{os.open(folder, os.O_RDONLY)}")
    _check(_libc.mount(b"tmpfs", bytes(folder), b"tmpfs", ctypes.c_ulong(0), b"mode=755"))
    link.symlink_to(target)
    for entry in beneath.iterdir():
        copy = folder / entry.name
        if copy == link:
            continue
        if entry.is_symlink():
            copy.symlink_to(entry.readlink())
            continue
        if entry.is_dir():
            copy.mkdir()
        else:
            copy.touch()
        _mount(entry, copy, _BIND | _RECURSIVE)


def _mount(source: str | Path, place: str | Path, flags: int) -> None:
    _check(_libc.mount(os.fsencode(source), os.fsencode(place), None, ctypes.c_ulong(flags), None))


def _check(status: int) -> None:
    if status:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


if __name__ == "__main__":
    _main(*sys.argv[1:])
