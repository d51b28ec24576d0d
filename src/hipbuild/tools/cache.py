"""`hipbuild cache`: measure the cache, and remove entries that have not been used recently."""

import os
import re
import stat
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from hipbuild.base import events, files, process
from hipbuild.base.ownership import OwnedTree
from hipbuild.base.settings.cache_directories import (
    FETCHED,
    PARTS,
    entries_in,
    private_path,
    uv_tree,
)
from hipbuild.base.settings.model import Settings
from hipbuild.builder.executors.slurm.directory import unfinished_job
from hipbuild.builder.steps.ccache import PRECOMPILED, CompilerCache, find_ccache
from hipbuild.builder.steps.failed import FailedBuild
from hipbuild.builder.steps.workspace import Workspace
from hipbuild.rocm.toolchain import record

_HASH = "[0-9a-f]{12,}"
# `projects` contains only locks, which `hipbuild use` may be holding.
_PARTS = ("builds", "logs", "uv", "toolchains", "probes", *(p for p in PARTS if p != "projects"))
# For entries that are directories: the files that hipbuild, or a tool that it runs, creates there.
_LAYOUTS = {
    "git": r"(\w+_)?HEAD|config|description|packed-refs|shallow|gc\.(log|pid)|hooks/.*\.sample"
    r"|info/(exclude|refs)|(refs|reftable|lfs)/.*|objects/info/(packs|commit-graph.*)"
    rf"|objects/(\w\w|pack)/((pack-)?{_HASH}(\.\w+)?|\.?tmp[_-].*|multi-pack-index)",
    "virtual-gpu": r"libhipbuild-virtual-gpu\.so",
    "private-loader": r"libhipbuild-private-loader\.so",
    "slurm": r"(ticket|submitted|result)\.json|log",
    "requirements": r"[^/]+\.whl|bytecode\.zip",
    "probes": r"\.lock|index\.html|(wheelhouse|catalog|catalog/hip-probe)\.json"
    r"|rocm[\d.]+/[\w-]+/simple/(hip-probe/)?index\.html"
    r"|files/hip-probe/hip_probe-.*\.whl(\.json|\.listing|\.metadata|\.checks/\d+-\w+\.json)?",
}
_CCACHE_ENTRY = re.compile(r"[0-9a-v]{28,}[A-Z]?")
_PRECOMPILED_ENTRY = re.compile(r"[0-9a-f]{32}\.(lock|gch(\.[0-9a-f]{8})?)")
_FETCH_LOG = re.compile(r"fetch-.+-[0-9a-f]{8}-[0-9a-f]{8}\.log")
# These record which commit each branch resolved to, so removing them can change a build.
_ONLY_WITH_ALL = ("memo", "private/memo")
# Builds only read these parts, so their access times show when they were last used. In the other
# parts, pruning itself reads the files or hard links to them, which makes access times useless.
_USED_BY_READING = (
    "git",
    "downloads",
    "requirements",
    "probes",
    "virtual-gpu",
    "private-loader",
    "images",
)
_COMPILED = "compiled"
_DAY = 24 * 3600


@dataclass(frozen=True, kw_only=True)
class CachePart:
    """One of the cache's subdirectories, such as `git` or `builds`, and a size to report."""

    name: str
    path: Path
    size: int
    """Bytes in use (from `cache_parts`), or bytes removed (from `prune_cache`)."""


def cache_parts(settings: Settings) -> list[CachePart]:
    """Return each of the cache's subdirectories, with its size."""
    directories = _directories(settings)
    sizes = {name: _size(path) for name, path in directories.items()}
    sizes[_COMPILED] = max(0, sizes[_COMPILED] - sizes[PRECOMPILED])  # One is inside the other.
    return [CachePart(name=name, path=path, size=sizes[name]) for name, path in directories.items()]


def prune_cache(settings: Settings, days: float | None, *, dry_run: bool) -> list[CachePart]:
    """Remove hipbuild's cache entries that were not used for `days`, or all if `days` is None.

    Failed builds that the user has edited are kept, and so are the patches saved from such edits.
    """
    deadline = time.time() - days * _DAY if days is not None else float("inf")
    removed = []
    with files.locked_if_free(settings.cache_lock) as is_free:
        is_idle = is_free and not has_queued_jobs(settings)
        if not is_idle:
            events.warn(
                "the cache may be in use, so only failed builds and compiled code are pruned"
            )
        for name, directory in _directories(settings).items():
            is_safe = is_idle or name in ("builds", _COMPILED, PRECOMPILED)
            is_selected = days is None or name not in _ONLY_WITH_ALL
            part = name.rpartition("/")[2]
            size = 0
            for path in _removable(part, directory, settings) if is_safe and is_selected else ():
                if _last_used(part, path) < deadline:
                    size += _remove(part, path, dry_run=dry_run)
            removed.append(CachePart(name=name, path=directory, size=size))
    if not dry_run and settings.compiler_cache.is_dir():
        _clean_up_ccache(settings)
    return removed


def has_queued_jobs(settings: Settings) -> bool:
    """Return whether an unfinished Slurm job may need the cache. If so, tell the user."""
    # A queued job holds no lock yet, and will have no network access to fetch anything again.
    directory = unfinished_job(settings.cache_dir / "slurm")
    if directory:
        events.note(
            f"Slurm job {directory.name} may still be running; if it is not, delete {directory}"
        )
    return bool(directory)


def _directories(settings: Settings) -> dict[str, Path]:
    parts = {name: settings.cache_dir / name for name in _PARTS}
    private = private_path(settings.cache_dir)
    if private.exists():
        parts |= {f"private/{name}": private / name for name in (*FETCHED, "uv", "memo")}
    compiled = {
        _COMPILED: settings.compiler_cache,
        PRECOMPILED: settings.compiler_cache / PRECOMPILED,
    }
    return {**compiled, **parts, "builds": settings.build_trees}


def _remove(part: str, path: Path, *, dry_run: bool) -> int:
    """Remove a file or directory from the cache subdirectory `part`. Return the bytes freed.

    Files that hipbuild did not create are never removed. In most subdirectories, one such file
    causes the whole entry to be kept.
    """
    size = _size(path)
    if not path.is_dir():
        if not dry_run:
            path.unlink(missing_ok=True)
        return size
    tree = _tree_of(part, path)
    foreign = tree.foreign()
    # These two still work if only some of their files are removed. A clone or a runtime would not.
    if foreign and part not in ("uv", "probes"):
        events.note(f"keeping {path}: {foreign[0]} was not created by hipbuild")
        return 0
    if not dry_run:
        tree.remove()
    return size - sum(map(_size, foreign))


def _tree_of(part: str, path: Path) -> OwnedTree:
    if part == "uv":
        return uv_tree(path)
    if part == "toolchains":
        return record.tree_of(path)
    return OwnedTree(path, _LAYOUTS.get(part, ".*"))


def _removable(name: str, directory: Path, settings: Settings) -> Iterator[Path]:
    """Yield the entries in a cache subdirectory whose names show that hipbuild created them."""
    if name == _COMPILED:
        entries = directory.glob("[0-9a-f]/[0-9a-f]/**/*")
        yield from [p for p in entries if _CCACHE_ENTRY.fullmatch(p.name) and p.is_file()]
    elif name == PRECOMPILED:
        yield from [p for p in directory.glob("*") if _PRECOMPILED_ENTRY.fullmatch(p.name)]
    elif name == "builds":
        yield from _idle_builds(directory, settings)
    elif name == "toolchains":
        active = (settings.toolchain_dir, *settings.shared_toolchain_dirs)
        yield from _spare_toolchains(directory, active)
    elif name == "logs":
        logs = list(directory.glob("*.log"))
        yield from (
            p for p in logs if _FETCH_LOG.fullmatch(p.name) or _is_build_name(p.stem, settings)
        )
    elif name in ("uv", "probes"):
        yield from [directory] if directory.is_dir() else []
    else:
        # Keep each clone's lock file, which marks the clone as created by hipbuild.
        yield from (p for p in entries_in(name, directory) if name != "git" or p.suffix != ".lock")


def _spare_toolchains(directory: Path, active: Iterable[Path]) -> Iterator[Path]:
    """Yield the unused toolchains that `hipbuild fetch` copied into the cache.

    Yield nothing if `directory` is one of the `active` toolchain directories, which only `hipbuild
    toolchain remove` may clean.
    """
    if directory.resolve() not in map(Path.resolve, active):
        for toolchain in list(directory.glob("*")):
            is_spare = record.has_own_record(toolchain) and not any(record.dependents_of(toolchain))
            if is_spare or files.is_temporary_file(toolchain):
                yield toolchain


def _is_build_name(name: str, settings: Settings) -> bool:
    """Return whether hipbuild has run a build called `name`, judging by its leftover lock file."""
    has_key = re.search(r"-[0-9a-f]{8}(-|$)", name)
    return bool(has_key) and Workspace.of(settings, name).lock_file.exists()


def _idle_builds(directory: Path, settings: Settings) -> Iterator[Path]:
    """Yield each build directory that is not in use and contains no edits by the user.

    Each directory stays locked until the caller asks for the next one.
    """
    for path in [
        path
        for path in directory.glob("*")
        if path.is_dir() and _is_build_name(path.name, settings)
    ]:
        workspace = Workspace.of(settings, path.name)
        if not workspace.is_free:
            continue
        with files.locked_if_free(workspace.lock_file) as is_free:
            if not is_free:
                continue
            failed = FailedBuild.open(workspace)
            if failed and failed.edits():
                events.note(f"keeping {path}: it contains edits; see: hipbuild shell {path.name}")
            else:
                yield path


def _statuses(path: Path) -> Iterator[os.stat_result]:
    for file in files.files_below(path, lambda _: False) if path.is_dir() else [path]:
        with suppress(OSError):
            yield file.lstat()


def _size(path: Path) -> int:
    return sum(status.st_size for status in _statuses(path))


def _last_used(part: str, path: Path) -> float:
    """Return when a cache entry was last used.

    Access times only count where measuring or pruning the cache does not update them.
    """
    statuses = list(_statuses(path))
    if part == "toolchains":
        statuses += _statuses(record.use_lock_of(path))
    times = [status.st_mtime for status in statuses]
    if part in _USED_BY_READING:
        # Walking a directory follows its symbolic links, which resets their access times.
        times += [status.st_atime for status in statuses if stat.S_ISREG(status.st_mode)]
    if part == "torches":  # Python reads this file whenever it starts.
        times += [status.st_atime for status in _statuses(path / "pyvenv.cfg")]
    return max(times, default=0)


def _clean_up_ccache(settings: Settings) -> None:
    # ccache tracks its size in counters, which are now outdated. This also enforces its size limit.
    if ccache := find_ccache(settings.toolchain_dir.glob("*/usr")):
        process.run([ccache, "--cleanup"], env=CompilerCache.of(settings).variables())
