"""`hipbuild index check`: validate a wheelhouse, and repair its generated files."""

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
from hipbuild.wheelhouse.store import LocalWheelhouse
from hipbuild.wheelhouse.transaction import finish_journals

# A newer temporary file may belong to a publisher that is still running.
_STALE_AFTER_SECONDS = 3600
_WRITTEN_DIRECTORIES = (
    *("", "catalog/", "files/[!.@#]*/", "files/[!.@#]*/*.checks/"),
    *("[ar]*/gfx*/simple/", "[ar]*/gfx*/simple/[!.@#]*/"),
)
_REPAIR = "hipbuild index check --repair"


@dataclass(frozen=True)
class Problem:
    """A problem with one file in the wheelhouse, and how to fix it."""

    path: Path
    kind: Literal["damaged", "missing", "orphan", "unlisted", "outdated", "leftover", "foreign"]
    detail: str
    cure: str
    repaired: bool = False


def audit(wheelhouse: LocalWheelhouse, *, repair: bool) -> tuple[int, list[Problem]]:
    """Validate a wheelhouse, and return its number of artifacts and the problems found.

    With `repair`, also regenerate outdated files and clean up after interrupted runs. Artifacts and
    manifests are never modified.
    """
    problems: list[Problem] = []
    metadata: derived.Changes = {}
    names = [
        item for project in wheelhouse.projects() for item in wheelhouse.names_of(project).items()
    ]
    with events.task("checking hashes") as advance:
        for done, (file, suffixes) in enumerate(names):
            with _recording_damage(wheelhouse.path(file), problems):
                problems += _check_artifact(wheelhouse, file, suffixes, metadata)
            advance(done, len(names))
    for project in wheelhouse.projects():
        with _recording_damage(wheelhouse.recalls_path(project), problems):
            wheelhouse.recalls(project)
    # Without the lock, pages that a publisher is still updating would be reported as problems.
    with wheelhouse.locked() if files.is_writable(wheelhouse.root) else nullcontext():
        leftovers = list(_leftovers(wheelhouse))
        if repair:
            finish_journals(wheelhouse, wheelhouse.unfinished_projects())
        builds = {
            project: list(_readable_builds(wheelhouse, project))
            for project in wheelhouse.projects()
        }
        pages = derived.changes_for(wheelhouse, builds, rebuild=True)
        repairs, conflicts = derived.permitted(wheelhouse, metadata | pages)
        if repair:
            derived.apply(wheelhouse, repairs | dict.fromkeys(leftovers))
    for path in conflicts:
        detail = "it was not created by hipbuild or has been modified, and blocks a generated file"
        fix = f"move {shlex.quote(str(path))} elsewhere, and run: {_REPAIR}"
        problems.append(Problem(path, "foreign", detail, fix))
    for path in repairs:
        problems.append(Problem(path, "outdated", "it does not match the records", _REPAIR, repair))
    for path in leftovers:
        problems.append(Problem(path, "leftover", "left by an interrupted run", _REPAIR, repair))
    return sum(len(wheelhouse.files_of(project)) for project in wheelhouse.projects()), problems


@contextmanager
def _recording_damage(path: Path, problems: list[Problem]) -> Iterator[None]:
    try:
        yield
    except HipbuildError as error:
        if error.code == "newer-schema":
            raise
        problems.append(Problem(path, "damaged", error.message, error.hint))


def _check_artifact(
    wheelhouse: LocalWheelhouse, file: str, suffixes: set[str], metadata: derived.Changes
) -> Iterator[Problem]:
    """Yield the problems with one artifact and its record files, whose `suffixes` exist on disk.

    Also add the expected content of the artifact's PEP 658 .metadata file to `metadata`.
    """
    path = wheelhouse.path(file)
    publish = "build it again"
    if path.suffix == ".whl":
        publish += f", or: hipbuild index add {shlex.quote(str(path))}"
    if not suffixes & {"", ".json"}:
        for suffix in sorted(suffixes):
            yield Problem(
                wheelhouse.path(file, suffix), "orphan", "it has no manifest", "delete it"
            )
    elif ".json" not in suffixes:
        yield Problem(path, "orphan", "it has no manifest", f"{publish}; or delete it")
    elif "" in suffixes:
        manifest, listing = wheelhouse.manifest(file), wheelhouse.listing_of(file)
        wheelhouse.runs_of(manifest)
        wheelhouse.check_intact(manifest)
        if listing.pruned:
            fix = "run `hipbuild index prune` again"
            yield Problem(path, "unlisted", "it was pruned but not deleted", fix)
        elif not listing.places:
            yield Problem(path, "unlisted", "no index lists it", publish)
        if manifest.metadata_sha256:
            metadata[wheelhouse.path(file, ".metadata")] = core_metadata(path)
    elif not wheelhouse.listing_of(file).pruned:
        fix = f"restore it; or, if no project has locked it, delete {file}.*"
        yield Problem(path, "missing", "the file is missing, but its manifest exists", fix)


def _readable_builds(wheelhouse: LocalWheelhouse, project: str) -> Iterator[StoredBuild]:
    for file, suffixes in wheelhouse.names_of(project).items():
        with suppress(HipbuildError, OSError):  # `_check_artifact` reports the error.
            build = wheelhouse.build(file)
            if "" in suffixes or build.listing.pruned:
                yield build


def _leftovers(wheelhouse: LocalWheelhouse) -> Iterator[Path]:
    yield from map(wheelhouse.journal_path, wheelhouse.unfinished_projects())
    for pattern in _WRITTEN_DIRECTORIES:
        for path in filter(
            files.is_temporary_file, wheelhouse.root.glob(f"{pattern}{files.TEMP_FILE_PREFIX}*")
        ):
            with suppress(FileNotFoundError):
                if path.is_file() and time.time() - path.stat().st_mtime > _STALE_AFTER_SECONDS:
                    yield path
