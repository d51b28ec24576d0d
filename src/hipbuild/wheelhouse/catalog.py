"""Catalogs: generated JSON files that summarize a wheelhouse's projects and builds.

HTTP clients read them because they cannot list directories. Publishing reads them to avoid opening
every manifest.
"""

from collections.abc import Sequence
from typing import Literal

import msgspec
from msgspec.structs import replace

from hipbuild.recipe.model import Kind
from hipbuild.wheelhouse.manifest import FileName, check_fields
from hipbuild.wheelhouse.status import IndexName, StoredBuild, by_index, newest_in, unpruned

CONTENTS = "catalog.json"


class Catalog(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """One project's builds, as stored in catalog/PROJECT.json."""

    schema: Literal[1, 2]
    builds: list[StoredBuild]
    pruned: list[StoredBuild] = []

    def __post_init__(self) -> None:
        for build in (*self.builds, *self.pruned):
            versions = (build.version, build.glibc)
            check_fields(build.file, build.name, build.tag, build.kind, versions)

    @classmethod
    def of(cls, builds: Sequence[StoredBuild]) -> "Catalog":
        """Create a project's catalog, in schema 1 if all its .listing files still use schema 1."""
        builds = sorted(builds, key=lambda build: build.file)
        if all(build.listing.schema == 1 for build in builds):
            return cls(schema=1, builds=[replace(b, code_digest=None) for b in unpruned(builds)])
        pruned = [build for build in builds if build.listing.pruned]
        return cls(schema=2, builds=unpruned(builds), pruned=pruned)


class Offer(msgspec.Struct, frozen=True, kw_only=True):
    """The file that an unpinned install of a project selects, for one index and wheel tag."""

    index: IndexName
    version: str
    tag: str
    file: str
    size: int


class Summary(msgspec.Struct, frozen=True, kw_only=True):
    """A project's entry in catalog.json, from which the wheelhouse's index.html is generated."""

    has_files: bool
    kind: Kind
    recipes: tuple[str, ...]
    indexes: tuple[IndexName, ...]
    """The indexes that have a page for the project."""
    offers: tuple[Offer, ...]


class Contents(msgspec.Struct, frozen=True, kw_only=True):
    """The contents of catalog.json: a summary of every project."""

    schema: Literal[1] = 1
    projects: dict[FileName, Summary]


def catalog_name(project: str) -> str:
    """Return the path of a project's catalog inside the wheelhouse."""
    return f"catalog/{project}.json"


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
