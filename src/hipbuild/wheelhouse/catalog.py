"""Catalogs: the records in brief, for readers over HTTP, and so that publishing reads few files."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Literal, TypeVar

import msgspec
from msgspec.structs import replace

from hipbuild.base.errors import HipbuildError, MissingError
from hipbuild.base.records import read_record
from hipbuild.recipe.model import Kind
from hipbuild.wheelhouse.manifest import check_identity, check_values
from hipbuild.wheelhouse.status import (
    FileName,
    IndexName,
    StoredBuild,
    by_index,
    newest_in,
    unpruned,
)
from hipbuild.wheelhouse.store import WheelhouseFolder

_T = TypeVar("_T")

CONTENTS = "catalog.json"


class Catalog(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """One project's builds, as catalog/PROJECT.json has them."""

    schema: Literal[1, 2]
    builds: list[StoredBuild]
    pruned: list[StoredBuild] = []

    def __post_init__(self) -> None:
        for build in (*self.builds, *self.pruned):
            check_identity(build.file, build.name, build.tag, build.kind, build.sha256)
            check_values(build.variant.targets, (build.version, build.glibc))

    @classmethod
    def of(cls, builds: Sequence[StoredBuild]) -> "Catalog":
        """Make a project's catalog. It keeps schema 1 until the project's listings are migrated."""
        builds = sorted(builds, key=lambda build: build.file)
        if all(build.listing.schema == 1 for build in builds):
            return cls(schema=1, builds=[replace(b, code_digest=None) for b in unpruned(builds)])
        return cls(
            schema=2, builds=unpruned(builds), pruned=[b for b in builds if b.listing.pruned]
        )


class Offer(msgspec.Struct, frozen=True, kw_only=True):
    """The current build of a project's highest version, in one index and for one tag."""

    index: IndexName
    version: str
    tag: str
    file: str
    size: int


class Summary(msgspec.Struct, frozen=True, kw_only=True):
    """What the top catalog and the front page say of one project."""

    has_files: bool
    kind: Kind
    recipes: tuple[str, ...]
    indexes: tuple[IndexName, ...]
    """The indexes that have a page for it."""
    offers: tuple[Offer, ...]


class Contents(msgspec.Struct, frozen=True, kw_only=True):
    """Every project's summary, as catalog.json holds them."""

    schema: Literal[1] = 1
    projects: dict[FileName, Summary]


def catalog_name(project: str) -> str:
    """Return the path of a project's catalog inside the wheelhouse."""
    return f"catalog/{project}.json"


def stored_catalog(house: WheelhouseFolder, project: str) -> Catalog | None:
    """Return a project's catalog, unless it is missing, damaged, or older than a journal."""
    return None if house.journal(project) else _stored(house.root / catalog_name(project), Catalog)


def builds_of(house: WheelhouseFolder, project: str) -> list[StoredBuild]:
    """Return a project's builds, reading only the records that are not in its catalog."""
    catalog = stored_catalog(house, project)
    return unpruned(house.builds(project, [*catalog.builds, *catalog.pruned] if catalog else ()))


def stored_summaries(house: WheelhouseFolder) -> dict[str, Summary]:
    """Return the summaries in catalog.json, or none if that is lost or damaged."""
    contents = _stored(house.root / CONTENTS, Contents)
    return contents.projects if contents else {}


def summaries_of(house: WheelhouseFolder, stored: dict[str, Summary]) -> dict[str, Summary]:
    """Return a summary of each project with files, from `stored` if it can. Skip damaged ones."""
    summaries = {}
    for project in house.projects():
        with suppress(HipbuildError, OSError):
            known = stored.get(project)
            if not (known and known.has_files):
                known = summarize(house.builds(project))
            if known.has_files:
                summaries[project] = known
    return summaries


def summarize(builds: Sequence[StoredBuild]) -> Summary:
    """Return the summary of one project's builds."""
    builds = unpruned(builds)
    wheels = [build for build in builds if build.kind == "wheel"]
    offers = []
    for index, listed in sorted(by_index(builds).items()):
        offers += [
            Offer(index=index, version=b.version, tag=b.tag, file=b.file, size=b.size)
            for _, b in sorted(newest_in(index, listed).items())
        ]
    return Summary(
        has_files=bool(builds),
        kind="wheel" if wheels else "binary",
        recipes=tuple(sorted({build.recipe for build in builds if build.recipe})),
        indexes=tuple(sorted(by_index(wheels))),
        offers=tuple(offers),
    )


def _stored(path: Path, model: type[_T]) -> _T | None:
    # A catalog that is lost or damaged is made again.
    with suppress(OSError, MissingError):
        return read_record(path, model)
    return None
