"""`hipbuild index check`: hold the folder against its records, and mend what follows from them."""

import re
import shlex
import time
from collections.abc import Iterator
from contextlib import nullcontext, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Literal

from hipbuild.base import events, files
from hipbuild.base.errors import HipbuildError, MissingError
from hipbuild.wheelhouse import derived
from hipbuild.wheelhouse.status import StoredBuild
from hipbuild.wheelhouse.store import WheelhouseFolder, core_metadata, is_artifact_of
from hipbuild.wheelhouse.transaction import finish_journals

_RECORD = re.compile(r"(.+\.(?:whl|tar\.zst))\.(?:json|listing|checks|metadata)")
# A younger one may belong to a publisher that is at work.
_OLDEST_DRAFT_SECONDS = 3600
_WRITTEN_FOLDERS = (
    *("", "catalog/", "files/[!.@#]*/", "files/[!.@#]*/*.checks/"),
    *("[ar]*/gfx*/simple/", "[ar]*/gfx*/simple/[!.@#]*/"),
)
_REPAIR = "hipbuild index check --repair"


@dataclass(frozen=True, kw_only=True)
class Fault:
    """Something that is wrong with one file of the wheelhouse, and its cure."""

    path: Path
    kind: Literal["damaged", "missing", "orphan", "unlisted", "outdated", "leftover", "foreign"]
    detail: str
    cure: str
    repaired: bool = False


def audit(house: WheelhouseFolder, *, repair: bool) -> tuple[int, list[Fault]]:
    """Return the number of files, and the faults. A repair changes no artifact and no manifest."""
    faults: list[Fault] = []
    mends: derived.Changes = {}
    names = [(project, file) for project in house.projects() for file in house.files_of(project)]
    with events.task("checking hashes") as advance:
        for done, (project, file) in enumerate(names):
            faults += _file_faults(house, project, file, mends)
            advance(done, len(names))
    for project in house.projects():
        faults += _strays(house, project)
    # Without the lock, a publisher's half-made pages would count as faults.
    with house.locked() if house.is_writable else nullcontext():
        leftovers = list(_leftovers(house))
        if repair:
            finish_journals(house, house.unfinished_projects())
        builds = {project: list(_readable(house, project)) for project in house.projects()}
        pages, in_the_way = derived.changes_for(house, builds, rebuild=True)
        mends, foreign_metadata = derived.permitted(house, mends)
        mends |= pages
        faults += map(_foreign, foreign_metadata + in_the_way)
        if repair:
            derived.apply(house, mends)
            for path in leftovers:
                path.unlink(missing_ok=True)
    outdated = partial(Fault, kind="outdated", detail="it is not as the records say")
    leftover = partial(Fault, kind="leftover", detail="a run that was killed left it")
    faults += (outdated(path=path, cure=_REPAIR, repaired=repair) for path in mends)
    faults += (leftover(path=path, cure=_REPAIR, repaired=repair) for path in leftovers)
    return len(names), faults


def _foreign(path: Path) -> Fault:
    detail = "hipbuild did not write it, or it was edited, and an index needs its place"
    cure = f"move {shlex.quote(str(path))} elsewhere, and run: {_REPAIR}"
    return Fault(path=path, kind="foreign", detail=detail, cure=cure)


def _file_faults(
    house: WheelhouseFolder, project: str, file: str, mends: derived.Changes
) -> Iterator[Fault]:
    path = house.root / "files" / project / file
    try:
        manifest = house.manifest(project, file)
        listing = house.listing_of(file)
        house.runs_of(manifest)
        house.check_intact(manifest)
    except HipbuildError as error:
        if error.code == "newer-schema":
            raise
        yield Fault(path=path, kind="damaged", detail=error.message, cure=error.hint)
        return
    if listing.pruned:
        detail, cure = "it is pruned, and still there", "run `hipbuild index prune` again"
        yield Fault(path=path, kind="unlisted", detail=detail, cure=cure)
    elif not listing.places:
        yield Fault(path=path, kind="unlisted", detail="no index lists it", cure=_publish(path))
    metadata, beside = core_metadata(path), path.with_name(f"{file}.metadata")
    if manifest.metadata_sha256 and files.content_of(beside) != metadata:
        mends[beside] = metadata


def _strays(house: WheelhouseFolder, project: str) -> Iterator[Fault]:
    try:
        house.recalls(project)
    except MissingError as error:
        path = house.recalls_path(project)
        yield Fault(path=path, kind="damaged", detail=error.message, cure=error.hint)
    folder, whole = house.root / "files" / project, set(house.files_of(project))
    names = {path.name for path in folder.glob("[!.]*")}
    for name in sorted(names - whole):
        record = _RECORD.fullmatch(name)
        owner = record[1] if record else None
        if owner in names or not is_artifact_of(project, owner or name):
            continue
        if name == f"{owner}.json" and not _is_pruned(house, str(owner)):
            cure = f"restore it; or, if no project has locked it, delete {owner}.*"
            detail = "it has a manifest, and is gone"
            yield Fault(path=folder / str(owner), kind="missing", detail=detail, cure=cure)
        elif f"{owner}.json" not in names:
            cure = "delete it" if owner else f"{_publish(folder / name)}; or delete it"
            yield Fault(path=folder / name, kind="orphan", detail="it has no manifest", cure=cure)


def _is_pruned(house: WheelhouseFolder, file: str) -> bool:
    with suppress(MissingError):
        return bool(house.listing_of(file).pruned)
    return False


def _publish(path: Path) -> str:
    add = f", or: hipbuild index add {shlex.quote(str(path))}" if path.suffix == ".whl" else ""
    return f"run its build again{add}"


def _readable(house: WheelhouseFolder, project: str) -> Iterator[StoredBuild]:
    present = set(house.files_of(project))
    for manifest in sorted((house.root / "files" / project).glob("[!.]*-*.json")):
        with suppress(HipbuildError, OSError):  # It is reported with its file.
            build = house.build(project, manifest.stem)
            if build.file in present or build.listing.pruned:
                yield build


def _leftovers(house: WheelhouseFolder) -> Iterator[Path]:
    yield from map(house.journal_path, house.unfinished_projects())
    for pattern in _WRITTEN_FOLDERS:
        for draft in filter(files.is_draft, house.root.glob(f"{pattern}{files.DRAFT_PREFIX}*")):
            with suppress(FileNotFoundError):
                if draft.is_file() and time.time() - draft.stat().st_mtime > _OLDEST_DRAFT_SECONDS:
                    yield draft
