"""A program that sets up a private network and mounts, and then executes a command.

Docker and Ubuntu 24.04 allow no namespaces. There, seccomp and Landlock deny access instead.

Its arguments are the network mode, a file that lists the mounts, and the command. The modes are
`network`, `no-network` (a namespace with only loopback) and `no-sockets` (a seccomp filter).
It starts in a Python without site-packages, and so imports only the standard library.
"""

import ctypes
import errno
import fcntl
import json
import os
import platform
import signal
import socket
import struct
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

_NEW_MOUNTS, _NEW_USERS, _NEW_NETWORK = 0x20000, 0x10000000, 0x40000000
_BIND, _RECURSIVE, _SLAVE = 0x1000, 0x4000, 0x80000
_SET_FLAGS, _UP = 0x8914, 1
_SET_SECCOMP, _SECCOMP_FILTER, _SET_NO_NEW_PRIVILEGES = 22, 2, 38
_BPF_LOAD, _BPF_JUMP_IF_EQUAL, _BPF_RETURN = 0x20, 0x15, 0x06
_SECCOMP_ALLOW, _SECCOMP_ERROR = 0x7FFF0000, 0x50000
# For each CPU: its number in seccomp's data, and the number of the system call `socket`.
_SOCKET_CALLS = {"x86_64": (0xC000003E, 41), "aarch64": (0xC00000B7, 198)}
_LANDLOCK_CREATE, _LANDLOCK_ADD_RULE, _LANDLOCK_RESTRICT, _LANDLOCK_PATH_RULE = 444, 445, 446, 1
_EXECUTE, _READ_FILE, _MOVE = 1, 4, 0x2000

_libc = ctypes.CDLL(None, use_errno=True)


def _main(network: str, mounts_file: str, *command: str) -> None:
    mounts = json.loads(Path(mounts_file).read_bytes()) if Path(mounts_file).is_file() else {}
    if network == "no-network":
        _unshare(_NEW_NETWORK)
        with socket.socket() as any_socket:
            fcntl.ioctl(any_socket, _SET_FLAGS, struct.pack("16sH22x", b"lo", _UP))
    if network == "no-sockets":
        _deny_internet_sockets()
    if "unreadable" in mounts:
        _deny_reading(Path(mounts["unreadable"]), mounts["readable"])
    elif mounts:
        _unshare(_NEW_MOUNTS)
        _mount("none", "/", _RECURSIVE | _SLAVE)  # Do not propagate these mounts to the host.
        for path, shim in mounts["files"].items():
            _mount(shim, path, _BIND)
        for path, target in mounts["links"].items():
            _add_link(Path(path), target)
    for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored_by_python, signal.SIG_DFL)
    try:
        os.execvp(command[0], command)
    except OSError as error:
        sys.exit(f"error: cannot run {command[0]}: {error.strerror}")


def _unshare(kind: int) -> None:
    """Enter a new namespace. Without root, also enter a user namespace with the same user id."""
    user, group = os.geteuid(), os.getegid()
    if _libc.unshare(kind):
        _check(_libc.unshare(_NEW_USERS | kind))
        Path("/proc/self/setgroups").write_text("deny")
        Path("/proc/self/uid_map").write_text(f"{user} {user} 1")
        Path("/proc/self/gid_map").write_text(f"{group} {group} 1")


def _add_link(link: Path, target: str) -> None:
    """Create the symlink `link`, in this mount namespace only, even if its directory is read-only.

    A tmpfs is mounted over the directory, and its original entries are bind-mounted back.
    """
    directory = link.parent
    if f" {directory} autofs " in Path("/proc/self/mounts").read_text(errors="replace"):
        sys.exit(f"error: the entries of {directory} are mounted on demand")
    original = Path(f"/proc/self/fd/{os.open(directory, os.O_RDONLY)}")
    _check(_libc.mount(b"tmpfs", bytes(directory), b"tmpfs", ctypes.c_ulong(0), b"mode=755"))
    link.symlink_to(target)
    for entry in original.iterdir():
        copy = directory / entry.name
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


def _mount(source: str | Path, mount_point: str | Path, flags: int) -> None:
    _check(
        _libc.mount(
            os.fsencode(source), os.fsencode(mount_point), None, ctypes.c_ulong(flags), None
        )
    )


def _deny_internet_sockets() -> None:
    """Make each attempt to open an IP socket fail with "Network is unreachable"."""
    cpu, socket_call = _SOCKET_CALLS[platform.machine()]
    # Each instruction is: opcode, jump offset if true, jump offset if false, operand.
    instructions = [
        (_BPF_LOAD, 0, 0, 4),  # The CPU.
        (_BPF_JUMP_IF_EQUAL, 0, 6, cpu),
        (_BPF_LOAD, 0, 0, 0),  # The system call.
        (_BPF_JUMP_IF_EQUAL, 0, 4, socket_call),
        (_BPF_LOAD, 0, 0, 16),  # Its first argument.
        (_BPF_JUMP_IF_EQUAL, 1, 0, socket.AF_INET),
        (_BPF_JUMP_IF_EQUAL, 0, 1, socket.AF_INET6),
        (_BPF_RETURN, 0, 0, _SECCOMP_ERROR | errno.ENETUNREACH),
        (_BPF_RETURN, 0, 0, _SECCOMP_ALLOW),
    ]
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *i) for i in instructions))
    program = struct.pack("HP", len(instructions), ctypes.addressof(code))
    _check(_libc.prctl(_SET_NO_NEW_PRIVILEGES, 1, 0, 0, 0))
    _check(_libc.prctl(_SET_SECCOMP, _SECCOMP_FILTER, program, 0, 0))


def _deny_reading(directory: Path, exceptions: list[str]) -> None:
    """Use Landlock to make the files in `directory` unreadable, except for `exceptions`."""
    handled = struct.pack("Q", _EXECUTE | _READ_FILE | _MOVE)
    ruleset = _check(_libc.syscall(_LANDLOCK_CREATE, handled, len(handled), 0))
    _allow(ruleset, Path("/"), _MOVE)  # Landlock denies this unless it is listed.
    for path in (*_everything_but(directory), *map(Path, exceptions)):
        with suppress(FileNotFoundError, PermissionError):
            _allow(ruleset, path, _EXECUTE | _READ_FILE)
    _check(_libc.prctl(_SET_NO_NEW_PRIVILEGES, 1, 0, 0, 0))
    _check(_libc.syscall(_LANDLOCK_RESTRICT, ruleset, 0))


def _everything_but(directory: Path) -> Iterator[Path]:
    for ancestor in (directory, *directory.parents[:-1]):
        yield from (sibling for sibling in ancestor.parent.iterdir() if sibling != ancestor)


def _allow(ruleset: int, path: Path, access: int) -> None:
    descriptor = os.open(path, os.O_PATH | os.O_NOFOLLOW)
    rule = struct.pack("=Qi", access, descriptor)
    # It fails for some special file systems, to which Landlock does not apply.
    _libc.syscall(_LANDLOCK_ADD_RULE, ruleset, _LANDLOCK_PATH_RULE, rule, 0)
    os.close(descriptor)


def _check(result: int) -> int:
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


if __name__ == "__main__":
    _main(*sys.argv[1:])
