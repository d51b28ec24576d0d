"""`hipbuild index check`: compare the directory with its records, and repair derived files."""

import shlex
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from hipbuild.base import events, files
from hipbuild.base.errors import HipbuildError
from hipbuild.wheelhouse import derived
from hipbuild.wheelhouse.manifest import core_metadata
from hipbuild.wheelhouse.status import StoredBuild
from hipbuild.wheelhouse.store import WheelhouseFolder
from hipbuild.wheelhouse.transaction import finish_journals

# A younger one may belong to a publisher that is at work.
_OLDEST_DRAFT_SECONDS = 3600
_WRITTEN_FOLDERS = (
    *("", "catalog/", "files/[!.@#]*/", "files/[!.@#]*/*.checks/"),
    *("[ar]*/gfx*/simple/", "[ar]*/gfx*/simple/[!.@#]*/"),
)
_REPAIR = "hipbuild index check --repair"


@dataclass(frozen=True)
class Fault:
    """Something that is wrong with one file of the wheelhouse, and its fix."""

    path: Path
    kind: Literal["damaged", "missing", "orphan", "unlisted", "outdated", "leftover", "foreign"]
    detail: str
    cure: str
    repaired: bool = False


def audit(house: WheelhouseFolder, *, repair: bool) -> tuple[int, list[Fault]]:
    """Return the number of files, and the faults. A repair changes no artifact and no manifest."""
    faults: list[Fault] = []
    metadata: derived.Changes = {}
    names = [each for project in house.projects() for each in house.names_of(project).items()]
    with events.task("checking hashes") as advance:
        for done, (file, suffixes) in enumerate(names):
            with _noting_damage(house.path(file), faults):
                faults += _file_faults(house, file, suffixes, metadata)
            advance(done, len(names))
    for project in house.projects():
        with _noting_damage(house.recalls_path(project), faults):
            house.recalls(project)
    # Without the lock, a publisher's half-made pages would count as faults.
    with house.locked() if files.is_writable(house.root) else nullcontext():
        leftovers = list(_leftovers(house))
        if repair:
            finish_journals(house, house.unfinished_projects())
        builds = {project: list(_readable(house, project)) for project in house.projects()}
        pages = derived.changes_for(house, builds, rebuild=True)
        repairs, in_the_way = derived.permitted(house, metadata | pages)
        if repair:
            derived.apply(house, repairs | dict.fromkeys(leftovers))
    for path in in_the_way:
        detail = "hipbuild did not write it, or it was edited, and an index needs its place"
        fix = f"move {shlex.quote(str(path))} elsewhere, and run: {_REPAIR}"
        faults.append(Fault(path, "foreign", detail, fix))
    for path in repairs:
        faults.append(Fault(path, "outdated", "it is not as the records say", _REPAIR, repair))
    for path in leftovers:
        faults.append(Fault(path, "leftover", "a run that was killed left it", _REPAIR, repair))
    return sum(len(house.files_of(project)) for project in house.projects()), faults


@contextmanager
def _noting_damage(path: Path, faults: list[Fault]) -> Iterator[None]:
    try:
        yield
    except HipbuildError as error:
        if error.code == "newer-schema":
            raise
        faults.append(Fault(path, "damaged", error.message, error.hint))


def _file_faults(
    house: WheelhouseFolder, file: str, suffixes: set[str], metadata: derived.Changes
) -> Iterator[Fault]:
    """Check one artifact's files. Add to `metadata` what its .metadata file should contain."""
    path, publish = house.path(file), "run its build again"
    if path.suffix == ".whl":
        publish += f", or: hipbuild index add {shlex.quote(str(path))}"
    if not suffixes & {"", ".json"}:
        for suffix in sorted(suffixes):
            yield Fault(house.path(file, suffix), "orphan", "it has no manifest", "delete it")
    elif ".json" not in suffixes:
        yield Fault(path, "orphan", "it has no manifest", f"{publish}; or delete it")
    elif "" in suffixes:
        manifest, listing = house.manifest(file), house.listing_of(file)
        house.runs_of(manifest)
        house.check_intact(manifest)
        if listing.pruned:
            fix = "run `hipbuild index prune` again"
            yield Fault(path, "unlisted", "it is pruned, and still there", fix)
        elif not listing.places:
            yield Fault(path, "unlisted", "no index lists it", publish)
        if manifest.metadata_sha256:
            metadata[house.path(file, ".metadata")] = core_metadata(path)
    elif not house.listing_of(file).pruned:
        fix = f"restore it; or, if no project has locked it, delete {file}.*"
        yield Fault(path, "missing", "it has a manifest, and is gone", fix)


def _readable(house: WheelhouseFolder, project: str) -> Iterator[StoredBuild]:
    for file, suffixes in house.names_of(project).items():
        with suppress(HipbuildError, OSError):  # It is reported with its file.
            build = house.build(file)
            if "" in suffixes or build.listing.pruned:
                yield build


def _leftovers(house: WheelhouseFolder) -> Iterator[Path]:
    yield from map(house.journal_path, house.unfinished_projects())
    for pattern in _WRITTEN_FOLDERS:
        for draft in filter(files.is_draft, house.root.glob(f"{pattern}{files.DRAFT_PREFIX}*")):
            with suppress(FileNotFoundError):
                if draft.is_file() and time.time() - draft.stat().st_mtime > _OLDEST_DRAFT_SECONDS:
                    yield draft
