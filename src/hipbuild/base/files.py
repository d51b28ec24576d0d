"""File operations that stay whole under interruption and concurrency."""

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
DRAFT_PREFIX = ".draft-"
SCRATCH_PREFIX = "hipbuild-"
_POLL_SECONDS = 0.05
_MOUNTS = Path("/proc/self/mountinfo")
# With these options, Lustre and NFS grant a lock without asking the other nodes.
_LOCAL_LOCKS = re.compile(r"[ ,](localflock|local_lock=(flock|all))(,|$)")


def hash_of(path: Path, algorithm: str) -> bytes:
    """Return the hash of a file, by one of hashlib's algorithms."""
    digest = hashlib.new(algorithm)
    with path.open("rb") as file:
        while chunk := file.read(CHUNK):
            digest.update(chunk)
    return digest.digest()


def sha256_of(path: Path) -> str:
    """Return the sha256 of a file, in hexadecimal."""
    return hash_of(path, "sha256").hex()


def umask() -> int:
    """Return the umask. os.umask can only tell it by changing it, for all threads."""
    return int(Path("/proc/self/status").read_text().partition("Umask:")[2].split()[0], 8)


def nearest_existing(path: Path) -> Path:
    """Return `path` if it exists, or else the nearest folder above it that does."""
    return next(filter(os.path.exists, (path, *path.parents)))


def is_writable(folder: Path) -> bool:
    """Return whether `folder` can be written to, or can be made."""
    nearest = nearest_existing(folder)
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
    """Open a file for writing. The umask decides who else may read it."""
    flags = os.O_WRONLY | os.O_CREAT | os.O_TRUNC
    return os.fdopen(os.open(path, flags, 0o777 if executable else 0o666), "wb")


def write_script(path: Path, text: str) -> None:
    """Write an executable file, and make its folder if need be."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with create(path, executable=True) as file:
        file.write(os.fsencode(text))


@contextmanager
def draft_of(path: Path) -> Iterator[Path]:
    """Yield an unused name beside `path`, to fill and move into place. Leftovers are removed."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f"{DRAFT_PREFIX}{secrets.token_hex(8)}")
    try:
        yield draft
    except OSError as error:
        if error.errno in NO_SPACE:  # A failed write names no file.
            error.filename, error.filename2 = path, None
        raise
    finally:
        remove(draft)


def is_draft(path: Path) -> bool:
    """Return whether `draft_of` gave this name."""
    return bool(re.fullmatch(rf"{re.escape(DRAFT_PREFIX)}[0-9a-f]{{16}}", path.name))


@contextmanager
def scratch_in(folder: Path) -> Iterator[Path]:
    """Yield a new, private folder inside `folder`, and remove it afterwards."""
    folder.mkdir(parents=True, exist_ok=True)
    scratch = folder / f"{SCRATCH_PREFIX}{secrets.token_hex(8)}"
    scratch.mkdir(mode=0o700)
    try:
        yield scratch
    finally:
        with suppress(OSError):  # NFS keeps a file that a stuck process has open.
            remove(scratch)


def write_atomically(path: Path, content: bytes) -> None:
    """Give `path` this content, whole or not at all."""
    with draft_of(path) as draft:
        draft.write_bytes(content)
        move_into_place(draft, path)


def move_into_place(draft: Path, path: Path) -> None:
    """Give a finished draft its name, in place of any file that has it."""
    _flush(draft)
    draft.replace(path)


def move_unless_present(draft: Path, path: Path) -> None:
    """Give a finished draft its name. A file that already has that name stays."""
    _flush(draft)
    try:
        os.link(draft, path)
    except FileExistsError:
        pass
    except OSError:
        # Some network and FUSE file systems have no hard links.
        if not path.exists():
            draft.rename(path)


def _flush(path: Path) -> None:
    with path.open("rb") as file:
        os.fsync(file.fileno())


def files_below(
    top: Path, skip: Callable[[Path], bool] = lambda folder: folder.name == ".git"
) -> Iterator[Path]:
    """Yield each file in a tree. Links count as files, and are not followed."""
    for folder, folders, names in os.walk(top):
        links = [name for name in folders if Path(folder, name).is_symlink()]
        folders[:] = [name for name in folders if not skip(Path(folder, name))]
        yield from (Path(folder, name) for name in (*names, *links))


def mark_used(path: Path) -> None:
    """Update a file's modification time if it is writable, so that `cache prune` sees the use."""
    with suppress(OSError):
        os.utime(path)


def remove(path: Path) -> None:
    """Remove a file or a tree, read-only folders included, if it is there."""
    if path.is_symlink() or not path.is_dir():
        path.unlink(missing_ok=True)
        return
    try:
        shutil.rmtree(path)
    except PermissionError:
        for folder, _, _ in os.walk(path):
            Path(folder).chmod(stat.S_IRWXU)
        shutil.rmtree(path)


@contextmanager
def locked(lock_file: Path, what: str | None, *, shared: bool = False) -> Iterator[bool]:
    """Hold a lock that the kernel drops if this process dies. Yield whether it binds everyone.

    Some cluster file systems have no locks, or keep each to one node. A lock by file name would
    outlive a killed holder. With no `what`, nothing is said.
    """
    with _opened_for_locking(lock_file) as file:
        try:
            is_free = _try_lock(file, shared=shared)
        except OSError as error:
            if what:
                events.warn(f"going on with no lock on {what}: {error.strerror}")
            is_free = None
        if is_free is False:
            if what:
                events.note(f"waiting for another hipbuild that is using {what}")
            while not _try_lock(file, shared=shared):
                interruption.check()
                time.sleep(_POLL_SECONDS)
        yield is_free is not None and not _has_local_locks(os.fstat(file.fileno()).st_dev)


@contextmanager
def in_use(lock_file: Path) -> Iterator[None]:
    """Hold a shared lock, so that `locked_if_free` fails. What is read-only needs none."""
    with ExitStack() as stack:
        with suppress(OSError):
            stack.enter_context(locked(lock_file, None, shared=True))
            mark_used(lock_file)
        yield


@contextmanager
def locked_if_free(lock_file: Path) -> Iterator[bool | None]:
    """Yield whether nobody else holds it, or None where there are no locks."""
    with _opened_for_locking(lock_file) as file:
        is_free = None
        with suppress(OSError):
            is_free = _try_lock(file, shared=False)
        yield is_free


def _opened_for_locking(lock_file: Path) -> BinaryIO:
    # NFS wants it readable for a shared lock, and writable for the other kind.
    lock_file.parent.mkdir(parents=True, exist_ok=True)
    return lock_file.open("a+b")


@functools.cache
def _has_local_locks(device: int) -> bool:
    """Tell whether a file system is mounted so that its locks hold on this node alone."""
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
    """Return the URL of a file. From Python 3.14 on, `Path.as_uri` imports a whole HTTP client."""
    return f"file://{quote(os.fsencode(path))}"


def lies_in(path: Path, folder: Path) -> bool:
    """Return whether `path` is inside `folder`, with all links followed."""
    # `Path.resolve` may raise for a loop of links.
    return Path(os.path.realpath(path)).is_relative_to(folder.resolve())
