"""File operations that are safe under interruption and concurrency."""

import fcntl
import functools
import hashlib
import os
import re
import secrets
import shutil
import stat
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO
from urllib.parse import quote

from hipbuild.base import events, interruption
from hipbuild.base.errors import NO_SPACE

CHUNK = 1 << 20
TEMP_FILE_PREFIX = ".draft-"
TEMP_DIR_PREFIX = "hipbuild-"
_POLL_SECONDS = 0.05
_wanted_locks: list[Path] = []
_MOUNTS = Path("/proc/self/mountinfo")
# With these options, Lustre and NFS apply locks only to the local node.
_LOCAL_LOCKS = re.compile(r"[ ,](localflock|local_lock=(flock|all))(,|$)")


def hash_of(path: Path, algorithm: str) -> bytes:
    """Return a file's digest, using the given hashlib algorithm."""
    digest = hashlib.new(algorithm)
    with path.open("rb") as file:
        while chunk := file.read(CHUNK):
            digest.update(chunk)
    return digest.digest()


def sha256_of(path: Path) -> str:
    """Return a file's SHA-256 as a hexadecimal string."""
    return hash_of(path, "sha256").hex()


def umask() -> int:
    """Return the umask. `os.umask` can only read it by changing it, which affects all threads."""
    return int(Path("/proc/self/status").read_text().partition("Umask:")[2].split()[0], 8)


def nearest_existing(path: Path) -> Path:
    """Return `path` if it exists, or otherwise its nearest existing ancestor."""
    return next(filter(os.path.exists, (path, *path.parents)))


def is_writable(directory: Path) -> bool:
    """Return whether `directory` is writable or can be created."""
    nearest = nearest_existing(directory)
    return nearest.is_dir() and os.access(nearest, os.W_OK | os.X_OK)


def content_of(path: Path) -> bytes | None:
    """Return the bytes of a file, or None if there is no such file."""
    try:
        return path.read_bytes()
    except FileNotFoundError:
        return None


def starts_with(path: Path, start: bytes) -> bool:
    """Return whether a file begins with these bytes."""
    with path.open("rb") as file:
        return file.read(len(start)) == start


def create(path: Path, *, executable: bool) -> BinaryIO:
    """Open a file for writing, with permissions that follow the umask."""
    flags = os.O_WRONLY | os.O_CREAT | os.O_TRUNC
    return os.fdopen(os.open(path, flags, 0o777 if executable else 0o666), "wb")


def write_script(path: Path, text: str) -> None:
    """Write an executable file, creating its parent directories if needed."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with create(path, executable=True) as file:
        file.write(os.fsencode(text))


@contextmanager
def temporary_path_for(path: Path) -> Iterator[Path]:
    """Yield a temporary path next to `path`. It is removed on exit unless it was renamed."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f"{TEMP_FILE_PREFIX}{secrets.token_hex(8)}")
    try:
        yield temporary
    except OSError as error:
        if error.errno in NO_SPACE:  # An error from write() does not include the file name.
            error.filename, error.filename2 = path, None
        raise
    finally:
        remove(temporary)


def is_temporary_file(path: Path) -> bool:
    """Return whether `path` has the name of a temporary file from `temporary_path_for`."""
    return bool(re.fullmatch(rf"{re.escape(TEMP_FILE_PREFIX)}[0-9a-f]{{16}}", path.name))


@contextmanager
def temporary_directory_in(parent: Path) -> Iterator[Path]:
    """Yield a private temporary directory inside `parent`, and remove it on exit."""
    parent.mkdir(parents=True, exist_ok=True)
    directory = parent / f"{TEMP_DIR_PREFIX}{secrets.token_hex(8)}"
    directory.mkdir(mode=0o700)
    try:
        yield directory
    finally:
        with suppress(OSError):  # NFS cannot remove a file that a hung process has open.
            remove(directory)


def write_atomically(path: Path, content: bytes) -> None:
    """Write `content` to `path` atomically."""
    with temporary_path_for(path) as temporary:
        temporary.write_bytes(content)
        move_into_place(temporary, path)


def move_into_place(temporary: Path, path: Path) -> None:
    """Flush a temporary file and rename it to `path`, replacing any existing file."""
    _flush(temporary)
    temporary.replace(path)


def move_unless_present(temporary: Path, path: Path) -> None:
    """Flush a temporary file and link or rename it to `path`, unless `path` already exists."""
    _flush(temporary)
    try:
        os.link(temporary, path)
    except FileExistsError:
        pass
    except OSError:
        # Some network and FUSE file systems have no hard links.
        if not path.exists():
            temporary.rename(path)


def _flush(path: Path) -> None:
    with path.open("rb") as file:
        os.fsync(file.fileno())


def files_below(
    top: Path, skip: Callable[[Path], bool] = lambda directory: directory.name == ".git"
) -> Iterator[Path]:
    """Yield every file under `top`, except in the directories for which `skip` is true.

    Symlinks are yielded as files and are not followed.
    """
    for directory, subdirectories, names in os.walk(top):
        links = [name for name in subdirectories if Path(directory, name).is_symlink()]
        subdirectories[:] = [name for name in subdirectories if not skip(Path(directory, name))]
        yield from (Path(directory, name) for name in (*names, *links))


def mark_used(path: Path) -> None:
    """Set a file's modification time to now if possible, so `cache prune` sees it as recent."""
    with suppress(OSError):
        os.utime(path)


def remove(path: Path) -> None:
    """Remove a file or a tree if it exists, including read-only directories."""
    if path.is_symlink() or not path.is_dir():
        path.unlink(missing_ok=True)
        return
    try:
        shutil.rmtree(path)
    except PermissionError:
        for directory, _, _ in os.walk(path):
            Path(directory).chmod(stat.S_IRWXU)
        shutil.rmtree(path)


@contextmanager
def locked(lock_file: Path, what: str | None, *, shared: bool = False) -> Iterator[bool]:
    """Acquire a file lock, and yield whether it excludes processes on every node.

    Some cluster file systems have no locks, or only node-local locks. `flock` is used anyway,
    because the kernel releases it if this process is killed, unlike a lock based on a file's
    existence. `what` describes the locked resource in messages; None suppresses them.
    """
    with _opened_for_locking(lock_file) as file, _contending(lock_file) as is_only_thread:
        try:
            is_free = _try_lock(file, shared=shared)
        except OSError as error:
            if what:
                events.warn(f"continuing without a lock on {what}: {error.strerror}")
            is_free = None
        if is_free is False:
            if what and is_only_thread:
                events.note(f"waiting for another hipbuild process to release {what}")
            while not _try_lock(file, shared=shared):
                interruption.check()
                time.sleep(_POLL_SECONDS)
        yield is_free is not None and not _has_local_locks(os.fstat(file.fileno()).st_dev)


@contextmanager
def _contending(lock_file: Path) -> Iterator[bool]:
    """Yield whether no other thread of this process holds the lock or is waiting for it."""
    _wanted_locks.append(lock_file)
    try:
        yield _wanted_locks.count(lock_file) == 1
    finally:
        _wanted_locks.remove(lock_file)


@contextmanager
def in_use(lock_file: Path) -> Iterator[None]:
    """Mark a resource as in use during the block, by taking a shared lock on `lock_file`.

    This makes `locked_if_free` fail in other processes. A read-only location is not locked.
    """
    with ExitStack() as stack:
        with suppress(OSError):
            stack.enter_context(locked(lock_file, None, shared=True))
            mark_used(lock_file)
        yield


@contextmanager
def locked_if_free(lock_file: Path) -> Iterator[bool | None]:
    """Try to take an exclusive lock on `lock_file` without waiting.

    Yield whether that worked, or None if the file system does not support locks.
    """
    with _opened_for_locking(lock_file) as file:
        is_free = None
        with suppress(OSError):
            is_free = _try_lock(file, shared=False)
        yield is_free


def _opened_for_locking(lock_file: Path) -> BinaryIO:
    # NFS requires read access for a shared lock, and write access for an exclusive lock.
    lock_file.parent.mkdir(parents=True, exist_ok=True)
    return lock_file.open("a+b")


@functools.cache
def _has_local_locks(device: int) -> bool:
    """Return whether the file system on `device` has locks that other cluster nodes cannot see."""
    number = f"{os.major(device)}:{os.minor(device)}"
    mounts = os.fsdecode(content_of(_MOUNTS) or b"").splitlines()
    return any(line.split()[2] == number and _LOCAL_LOCKS.search(line) for line in mounts)


def _try_lock(file: BinaryIO, *, shared: bool) -> bool:
    try:
        fcntl.flock(file, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def url_of(path: Path) -> str:
    """Return a `file://` URL. Avoids `Path.as_uri`, which imports an HTTP client in Python 3.14."""
    return f"file://{quote(os.fsencode(path))}"


def is_inside(path: Path, directory: Path) -> bool:
    """Return whether `path` is inside `directory`, after resolving symlinks."""
    # `Path.resolve` may raise on a symlink loop.
    return Path(os.path.realpath(path)).is_relative_to(directory.resolve())
