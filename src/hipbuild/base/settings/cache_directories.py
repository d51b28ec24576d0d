"""Locate the cache's directories, and restrict the private ones to their owner."""

import os
import re
import stat
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import platformdirs

from hipbuild.base import files
from hipbuild.base.ownership import OwnedTree, claim_directory

CACHE_LOCK = "in-use.lock"
COMPILED = "ccache"
TOOLCHAINS = "toolchains"
_COMPILER_CACHE_MARK = ".hipbuild"
_PRIVATE = re.compile(r"private(-\d+)?")
FETCHED = ("git", "downloads", "requirements", "torches", "images")
"""The cache subdirectories for fetched files, which are kept in a user's private directory.

Up to hipbuild 0.2.0, they were at the top level of the cache.
"""
_HASH = "[0-9a-f]{12,}"


class _Names(NamedTuple):
    """Regular expressions for the file names in one subdirectory of the cache."""

    entry: str
    """Matches the names of the entries that hipbuild creates."""
    signature: str | None = None
    """Matches names that no other program uses, which identify a directory as hipbuild's cache."""


_SHORT_KEY = "[0-9a-f]{16}"
PARTS = {
    "git": _Names(rf".*-{_HASH}(\.lock)?", rf".*-{_HASH}\.lock"),
    "downloads": _Names(r"[0-9a-f]{64}(\.lock|\.partial)?", r"[0-9a-f]{64}\.lock"),
    "requirements": _Names(_SHORT_KEY),
    "torches": _Names(rf"{_SHORT_KEY}(\.lock)?"),
    "images": _Names(
        rf"{_SHORT_KEY}\.sif|(hipbuild|python3\.\d+-\w+)-{_HASH}",
        rf"{_SHORT_KEY}\.sif|runtimes\.lock",
    ),
    "virtual-gpu": _Names(_SHORT_KEY, _SHORT_KEY),
    "private-loader": _Names(_SHORT_KEY, _SHORT_KEY),
    "scratch": _Names(rf"{files.TEMP_DIR_PREFIX}{_HASH}"),
    "slurm": _Names(rf"hipbuild-.+-{_HASH}"),
    "memo": _Names(r"[0-9a-f]{32}\.json", r"[0-9a-f]{32}\.json"),
    "projects": _Names(rf"{_HASH}\.lock", rf"{_HASH}\.lock"),
}


def cache_in(configured: Path) -> Path:
    """Return the cache directory: `configured`, or a subdirectory if it has unrelated files."""
    return claim_directory(configured, "hipbuild-cache", _is_cache)


def compiler_cache_in(configured: Path) -> Path:
    """Return the ccache directory: `configured`, or a subdirectory if it has unrelated files.

    ccache would otherwise evict those files as if they were its own.
    """
    return claim_directory(configured, "hipbuild-ccache", _is_compiler_cache)


def private_path(cache: Path) -> Path:
    """Return the path of this user's private directory in the cache, which may not exist yet.

    The cache's first user gets `private/`, so that a copy of the cache works under another user ID.
    Later users get `private-UID/`.
    """
    first = cache / "private"
    for path in sorted(cache.glob("private*")):
        if _PRIVATE.fullmatch(path.name) and _is_own(path):
            return path
    return cache / f"private-{os.geteuid()}" if os.path.lexists(first) else first


def private_cache(cache: Path) -> Path:
    """Create and return the directory for all downloads, which only this user can read.

    There is no reliable way to know whether a download used credentials, so every download goes
    here.
    """
    private = private_path(cache)
    private.mkdir(mode=0o700, parents=True, exist_ok=True)
    if private_path(cache) != private:  # Another user created it at the same moment.
        private = private_path(cache)
        private.mkdir(mode=0o700, exist_ok=True)
    _restrict(private)  # A copy of the cache may have lost its permissions.
    _migrate(cache, private)
    return private


def prepare_caches(cache: Path, compiler_cache: Path) -> None:
    """Create this user's private cache directory and the compiler cache, unless read-only."""
    with suppress(OSError):
        private = private_cache(cache)
        if compiler_cache != cache / COMPILED:
            _make_private(cache / COMPILED, private / COMPILED)
    if not _is_compiler_cache(compiler_cache):
        with suppress(OSError):
            # Compiled code reveals its source. A setgid parent is how a group asks to share it.
            parent = files.nearest_existing(compiler_cache)
            mode = 0o770 if parent.stat().st_mode & stat.S_ISGID else 0o700
            compiler_cache.mkdir(mode=mode, parents=True, exist_ok=True)
            (compiler_cache / _COMPILER_CACHE_MARK).touch()


def restrict_pip_sdks(cache: Path, shared_dirs: Sequence[Path]) -> None:
    """Remove other users' access to the ROCm SDKs that hipbuild installed from pip packages.

    They may have come from a private index. SDKs in `shared_dirs` are left alone. The Debian
    toolchain needs no protection, because it is pinned to public files.
    """
    for directory in (home_toolchain_dir(), cache / TOOLCHAINS):
        if directory.resolve() not in map(Path.resolve, shared_dirs):
            for sdk in directory.glob("rocm-*-pip"):
                _restrict(sdk)


def entries_in(part: str, directory: Path) -> list[Path]:
    """Return the entries that hipbuild created in `directory`, judging by their names.

    `part` is the kind of cache subdirectory: a key of `PARTS`, such as "git".
    """
    entries = []
    for path in sorted(directory.glob("*")):
        # A date can look like a hash, but only hipbuild's clones have a lock file next to them.
        has_lock = part != "git" or path.suffix == ".lock" or Path(f"{path}.lock").exists()
        if files.is_temporary_file(path) or (
            re.fullmatch(PARTS[part].entry, path.name) and has_lock
        ):
            entries.append(path)
    return entries


def _migrate(cache: Path, private: Path) -> None:
    """Move the files that this user fetched with hipbuild 0.1.0 or 0.2.0 into `private`."""
    _make_private(cache / "uv", private / "uv")
    for name in ("log", "result.json"):
        for path in cache.glob(f"slurm/hipbuild-*/{name}"):
            _restrict(path)
    for part in FETCHED:
        for path in filter(_is_own, entries_in(part, cache / part)):
            _make_private(path, private / part / path.name)


def _make_private(path: Path, destination: Path) -> None:
    """Move `path` to `destination`, or if that fails, remove other users' access to it."""
    if os.path.lexists(path) and not (path.is_symlink() or os.path.lexists(destination)):
        with suppress(OSError):
            destination.parent.mkdir(exist_ok=True)
            path.rename(destination)
    _restrict(path)


def _restrict(path: Path) -> None:
    with suppress(OSError):  # The path is gone, read-only, or owned by another user.
        mode = path.stat().st_mode
        if mode & 0o077:
            path.chmod(mode & ~0o077)


def _is_own(path: Path) -> bool:
    with suppress(OSError):
        return path.stat().st_uid == os.geteuid()
    return False


def home_toolchain_dir() -> Path:
    """Return the directory for ROCm toolchains in the user's data directory (~/.local/share)."""
    return platformdirs.user_data_path("hipbuild") / TOOLCHAINS


def default_toolchain_dir(cache: Path) -> Path:
    """Return the default directory for ROCm toolchains, which is in the user's data directory.

    If only the cache's toolchains/ directory contains toolchains, return that instead.
    """
    default = home_toolchain_dir()
    candidates = (default, cache / TOOLCHAINS)
    return next((path for path in candidates if any(path.glob("rocm-*/toolchain.json"))), default)


def uv_tree(directory: Path) -> OwnedTree:
    """Return an `OwnedTree` for a uv cache directory. Run uv inside its `recording_changes`."""
    return OwnedTree(
        directory,
        layout=r"[a-z-]+-v\d+/.*|CACHEDIR\.TAG|\.gitignore|\.lock",
        changing=r"(builds-v\d+/)?\.tmp\w{6}/.*|(interpreter|files)-v\d+/[0-9a-f/]{32,}(\.msgpack)?",
        # Nearly all files are here. An unpacked wheel never changes, and the rest is `changing`.
        unwatched=("archive-v*/*", "files-v*"),
    )


def _is_cache(directory: Path) -> bool:
    if os.path.lexists(directory / CACHE_LOCK):
        return True
    # Some commands create an entry without taking the cache lock.
    for part, names in PARTS.items():
        private = directory.glob(f"private/{part}/*") if part in FETCHED else ()
        for path in (*directory.glob(f"{part}/*"), *private):
            if names.signature and re.fullmatch(names.signature, path.name):
                return True
    return False


def _is_compiler_cache(directory: Path) -> bool:
    is_in_a_cache = directory.name == COMPILED and _is_cache(directory.parent)
    return is_in_a_cache or os.path.lexists(directory / _COMPILER_CACHE_MARK)
