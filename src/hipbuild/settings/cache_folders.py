"""Which folders are the cache and the compiler cache, given those that the settings name."""

import os
import re
from contextlib import suppress
from pathlib import Path

import platformdirs

from hipbuild.base.ownership import OwnedTree, own_folder

CACHE_LOCK = "in-use.lock"
COMPILED = "ccache"
TOOLCHAINS = "toolchains"
_COMPILER_CACHE_MARK = ".hipbuild"
# The lock marks a cache. Commands that take no lock leave one of these first.
_HASHED_NAMES = {
    "memo": r"[0-9a-f]{32}\.json",
    "projects": r"[0-9a-f]{12,}\.lock",
    "git": r".*-[0-9a-f]{12,}\.lock",
    "downloads": r"[0-9a-f]{64}\.lock",
    "private/git": r".*-[0-9a-f]{12,}\.lock",
    "private/downloads": r"[0-9a-f]{64}\.lock",
    "images": r"[0-9a-f]{16}\.sif|runtimes\.lock",
}


def cache_in(named: Path) -> Path:
    """Return `named`, or a folder inside it if it holds someone else's files."""
    return own_folder(named, "hipbuild-cache", _is_cache)


def compiler_cache_in(named: Path) -> Path:
    """Return `named`, or a folder inside it, since ccache evicts whatever files it finds."""
    return own_folder(named, "hipbuild-ccache", _is_compiler_cache)


def home_toolchain_dir() -> Path:
    """Return where the managed toolchains are kept if no setting says."""
    return platformdirs.user_data_path("hipbuild") / TOOLCHAINS


def default_toolchain_dir(cache: Path) -> Path:
    """Return the user's folder of toolchains or, if only the cache has any, the cache's."""
    usual = home_toolchain_dir()
    folders = (usual, cache / TOOLCHAINS)
    return next((each for each in folders if any(each.glob("rocm-*/toolchain.json"))), usual)


def mark_compiler_cache(folder: Path) -> None:
    """Mark the folder before ccache first writes to it. One that is read-only needs no mark."""
    if not _is_compiler_cache(folder):
        with suppress(OSError):
            folder.mkdir(parents=True, exist_ok=True)
            (folder / _COMPILER_CACHE_MARK).touch()


def uv_tree(folder: Path) -> OwnedTree:
    """Return what uv made in its cache. uv runs inside `noting`, so that a prune can tell."""
    return OwnedTree(
        folder,
        layout=r"[a-z-]+-v\d+/.*|CACHEDIR\.TAG|\.gitignore|\.lock",
        changing=r"(builds-v\d+/)?\.tmp\w{6}/.*",
    )


def _is_cache(folder: Path) -> bool:
    if os.path.lexists(folder / CACHE_LOCK):
        return True
    for name, pattern in _HASHED_NAMES.items():
        with suppress(OSError):
            if any(re.fullmatch(pattern, path.name) for path in (folder / name).iterdir()):
                return True
    return False


def _is_compiler_cache(folder: Path) -> bool:
    is_in_a_cache = folder.name == COMPILED and _is_cache(folder.parent)
    return is_in_a_cache or os.path.lexists(folder / _COMPILER_CACHE_MARK)
