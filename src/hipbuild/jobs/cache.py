"""`hipbuild cache`: what the cache holds, and removing what has not been used for long."""

import os
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from hipbuild import events, files, process
from hipbuild.builder import FailedBuild, Workspace, ccache_variables, find_ccache
from hipbuild.config import Settings
from hipbuild.errors import MissingError
from hipbuild.jobs.slurm.client import all_jobs

# Of each folder: the pattern of its entries. uv's and the probes' can only go whole.
_ENTRIES = {
    "builds": "*/",
    "logs": "*.log",
    "git": "*",
    "downloads": "*",
    "uv": "",
    "probes": "",
    "images": "*",
    "scratch": "*",
    "slurm": "*",
    "memo": "*",
}
# It remembers what branches resolved to, so losing it can change a build.
_ONLY_WITH_ALL = ("memo",)
_COMPILED = "compiled"
_DAY = 24 * 3600


@dataclass(frozen=True, kw_only=True)
class CachePart:
    name: str
    path: Path
    size: int
    """In bytes: what it holds, or what was removed from it."""


def cache_parts(settings: Settings) -> list[CachePart]:
    return [
        CachePart(name=n, path=path, size=_size(path)) for n, path in _folders(settings).items()
    ]


def prune_cache(settings: Settings, days: float | None, *, dry_run: bool) -> list[CachePart]:
    """With no `days`, all of it. Edits to a failed build, and patches saved from such, stay."""
    deadline = time.time() - days * _DAY if days is not None else float("inf")
    removed = []
    with files.locked_if_free(settings.cache_lock) as is_idle:
        if not (is_idle := is_idle and not has_queued_jobs(settings)):
            events.warn(
                "the cache may be in use, so only failed builds and compiled code are pruned"
            )
        for name, folder in _folders(settings).items():
            is_spared = not (is_idle or name in ("builds", _COMPILED))
            is_spared |= name in _ONLY_WITH_ALL and days is not None
            size = 0
            for path in () if is_spared else _removable(name, folder, settings):
                if _last_used(path) < deadline:
                    size += _size(path)
                    if not dry_run:
                        files.remove(path)
            removed.append(CachePart(name=name, path=folder, size=size))
    if not dry_run and settings.compiler_cache.is_dir():
        _recount(settings)
    return removed


def has_queued_jobs(settings: Settings) -> bool:
    """They hold no lock yet, and will have no network. Where Slurm does not answer, assume so."""
    folders = (path.parent for path in settings.cache_dir.glob("slurm/*/ticket.json"))
    if not (unfinished := {f.name for f in folders if not (f / "result.json").exists()}):
        return False
    try:
        return any(job.name in unfinished and not job.ending for job in all_jobs())
    except MissingError:
        return True


def _folders(settings: Settings) -> dict[str, Path]:
    own = {name: settings.cache_dir / name for name in _ENTRIES}
    return {_COMPILED: settings.compiler_cache, **own, "builds": settings.build_trees}


def _removable(name: str, folder: Path, settings: Settings) -> Iterator[Path]:
    if name == _COMPILED:  # Only ccache's own entries, whatever else that folder holds.
        entries = folder.glob("[0-9a-f]/[0-9a-f]/**/??????????*")
        yield from (path for path in entries if path.is_file() and "." not in path.name)
    elif name == "builds":
        yield from _idle_builds(folder, settings)
    else:
        yield from list(folder.glob(_ENTRIES[name])) if _ENTRIES[name] else [folder]


def _idle_builds(folder: Path, settings: Settings) -> Iterator[Path]:
    """Each is locked while the caller has it."""
    for path in [path for path in folder.glob("*") if path.is_dir()]:
        workspace = Workspace.of(settings, path.name)
        if not workspace.is_ours:  # Its edits may be closed to this user.
            continue
        with files.locked_if_free(workspace.lock_file) as is_free:
            if is_free and (failed := FailedBuild.open(workspace)) and failed.edits():
                events.note(f"{path} stays, since it holds edits; see: hipbuild shell {path.name}")
            elif is_free:
                yield path


def _statuses(path: Path) -> Iterator[os.stat_result]:
    for file in files.files_below(path, lambda _: False) if path.is_dir() else [path]:
        with suppress(OSError):
            yield file.lstat()


def _size(path: Path) -> int:
    return sum(status.st_size for status in _statuses(path))


def _last_used(path: Path) -> float:
    return max((max(s.st_mtime, s.st_atime) for s in _statuses(path)), default=0)


def _recount(settings: Settings) -> None:
    """ccache keeps its size in counters. This also holds it to its bound."""
    if ccache := find_ccache(settings.toolchain_dir.glob("*/usr")):
        process.run([ccache, "--cleanup"], env=ccache_variables(settings))
