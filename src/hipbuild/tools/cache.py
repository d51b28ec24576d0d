"""`hipbuild cache`: what the cache holds, and removing what has not been used for long."""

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
from hipbuild.base.settings.cache_folders import (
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
# What hipbuild, or a tool that it runs, makes inside an entry that is a folder.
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
_LOG_OF_A_FETCH = re.compile(r"fetch-.+-[0-9a-f]{8}-[0-9a-f]{8}\.log")
# It remembers what branches resolved to, so losing it can change a build.
_ONLY_WITH_ALL = ("memo", "private/memo")
# Builds only read these parts, and pruning opens none of their files. It does read the others, or
# hard links to them, so there an access time says nothing.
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
    """One folder of the cache, with a size."""

    name: str
    path: Path
    size: int
    """In bytes: what it holds, or what was removed from it."""


def cache_parts(settings: Settings) -> list[CachePart]:
    """Return each part of the cache, with its size."""
    folders = _folders(settings)
    sizes = {name: _size(path) for name, path in folders.items()}
    sizes[_COMPILED] = max(0, sizes[_COMPILED] - sizes[PRECOMPILED])  # One is inside the other.
    return [CachePart(name=name, path=path, size=sizes[name]) for name, path in folders.items()]


def prune_cache(settings: Settings, days: float | None, *, dry_run: bool) -> list[CachePart]:
    """Remove what hipbuild made and has not used for `days`; with no `days`, all that it made.

    Edits to a failed build, and patches saved from such, stay.
    """
    deadline = time.time() - days * _DAY if days is not None else float("inf")
    removed = []
    with files.locked_if_free(settings.cache_lock) as is_free:
        is_idle = is_free and not has_queued_jobs(settings)
        if not is_idle:
            events.warn(
                "the cache may be in use, so only failed builds and compiled code are pruned"
            )
        for name, folder in _folders(settings).items():
            is_spared = not (is_idle or name in ("builds", _COMPILED, PRECOMPILED))
            is_spared |= name in _ONLY_WITH_ALL and days is not None
            size, part = 0, name.rpartition("/")[2]
            for path in () if is_spared else _removable(part, folder, settings):
                if _last_used(part, path) < deadline:
                    size += _remove(part, path, dry_run=dry_run)
            removed.append(CachePart(name=name, path=folder, size=size))
    if not dry_run and settings.compiler_cache.is_dir():
        _recount(settings)
    return removed


def has_queued_jobs(settings: Settings) -> bool:
    """Return whether a Slurm job may still need the cache, and say which."""
    # A queued job holds no lock yet, and will have no network.
    folder = unfinished_job(settings.cache_dir / "slurm")
    if folder:
        events.note(f"the Slurm job {folder.name} may not have ended; if it has, delete {folder}")
    return bool(folder)


def _folders(settings: Settings) -> dict[str, Path]:
    own = {name: settings.cache_dir / name for name in _PARTS}
    private = private_path(settings.cache_dir)
    if private.exists():
        own |= {f"private/{name}": private / name for name in (*FETCHED, "uv", "memo")}
    compiled = {
        _COMPILED: settings.compiler_cache,
        PRECOMPILED: settings.compiler_cache / PRECOMPILED,
    }
    return {**compiled, **own, "builds": settings.build_trees}


def _remove(part: str, path: Path, *, dry_run: bool) -> int:
    """Remove an entry, unless it holds a file of someone else's. Return the bytes that go."""
    size = _size(path)
    if not path.is_dir():
        if not dry_run:
            path.unlink(missing_ok=True)
        return size
    tree = _tree_of(part, path)
    foreign = tree.foreign()
    # These two work with any part of their files. Half a clone or half a runtime would not.
    if foreign and part not in ("uv", "probes"):
        events.note(f"{path} stays, since hipbuild did not make {foreign[0]}")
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


def _removable(name: str, folder: Path, settings: Settings) -> Iterator[Path]:
    """Yield the entries of a part that have a name of hipbuild's."""
    if name == _COMPILED:
        entries = folder.glob("[0-9a-f]/[0-9a-f]/**/*")
        yield from [p for p in entries if _CCACHE_ENTRY.fullmatch(p.name) and p.is_file()]
    elif name == PRECOMPILED:
        yield from [p for p in folder.glob("*") if _PRECOMPILED_ENTRY.fullmatch(p.name)]
    elif name == "builds":
        yield from _idle_builds(folder, settings)
    elif name == "toolchains":
        in_force = (settings.toolchain_dir, *settings.shared_toolchain_dirs)
        yield from _spare_toolchains(folder, in_force)
    elif name == "logs":
        logs = list(folder.glob("*.log"))
        yield from (p for p in logs if _LOG_OF_A_FETCH.fullmatch(p.name) or _ran(p.stem, settings))
    elif name in ("uv", "probes"):
        yield from [folder] if folder.is_dir() else []
    else:
        # A clone's lock stays, since it shows that the clone is hipbuild's.
        yield from (p for p in entries_in(name, folder) if name != "git" or p.suffix != ".lock")


def _spare_toolchains(folder: Path, in_force: Iterable[Path]) -> Iterator[Path]:
    """Yield the copies that `fetch` made. Those in force are for `toolchain remove` to take."""
    if folder.resolve() not in map(Path.resolve, in_force):
        for home in list(folder.glob("*")):
            is_spare = record.has_own_record(home) and not any(record.dependents_of(home))
            if is_spare or files.is_draft(home):
                yield home


def _ran(name: str, settings: Settings) -> bool:
    """Return whether a build had that name. Its lock is made first, and is never pruned."""
    has_key = re.search(r"-[0-9a-f]{8}(-|$)", name)
    return bool(has_key) and Workspace.of(settings, name).lock_file.exists()


def _idle_builds(folder: Path, settings: Settings) -> Iterator[Path]:
    """Yield each build folder that is unused and unedited, locked while the caller has it."""
    for path in [path for path in folder.glob("*") if path.is_dir() and _ran(path.name, settings)]:
        workspace = Workspace.of(settings, path.name)
        if not workspace.is_free:
            continue
        with files.locked_if_free(workspace.lock_file) as is_free:
            if not is_free:
                continue
            failed = FailedBuild.open(workspace)
            if failed and failed.edits():
                events.note(f"{path} stays, since it holds edits; see: hipbuild shell {path.name}")
            else:
                yield path


def _statuses(path: Path) -> Iterator[os.stat_result]:
    for file in files.files_below(path, lambda _: False) if path.is_dir() else [path]:
        with suppress(OSError):
            yield file.lstat()


def _size(path: Path) -> int:
    return sum(status.st_size for status in _statuses(path))


def _last_used(part: str, path: Path) -> float:
    """Return when an entry was last used, by times that measuring and pruning do not change."""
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


def _recount(settings: Settings) -> None:
    # ccache keeps its size in counters. This also holds it to its bound.
    if ccache := find_ccache(settings.toolchain_dir.glob("*/usr")):
        process.run([ccache, "--cleanup"], env=CompilerCache.of(settings).variables())
