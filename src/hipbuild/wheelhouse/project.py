"""An immutable snapshot of one project's builds and recalls, which the rules operate on."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Literal

import msgspec
from msgspec.structs import replace

from hipbuild.wheelhouse.status import StoredBuild, current_in

ALL = "*"

Place = tuple[str, str]
"""A (file name, index name) pair."""


class Recall(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """A yank or a rollback. It is kept after it is lifted, so that a push cannot repeat it."""

    id: str
    kind: Literal["yank", "rollback"]
    release: str
    covers: tuple[str, ...]
    """File names, full versions, and hashes of inputs."""
    reason: str
    """For a rollback, the older release that was promoted."""
    target: str | None = None
    """The target of a rollback, as spelled in index names."""
    is_release: bool = False
    """Whether it applies to an entire release, rather than a file or a full version."""
    is_pushed: bool = False
    """Whether it was pushed from another wheelhouse."""
    is_migrated: bool = False
    lifted: tuple[str, ...] = ()
    """The file names and full versions for which it was undone, or `ALL`."""

    def applies_to(self, build: StoredBuild) -> bool:
        """Return whether the recall covers a build, and has not been undone for that build."""
        if build.release != self.release or {ALL, build.file, build.version} & {*self.lifted}:
            return False
        return bool({build.file, *identities_of([build])} & {*self.covers})

    def with_lifted(self, names: Iterable[str]) -> "Recall":
        """Return the recall, undone for these files or versions."""
        return replace(self, lifted=tuple(sorted({*self.lifted, *names})))


def identities_of(builds: Iterable[StoredBuild]) -> tuple[str, ...]:
    """Return the values that these builds share with other builds from the same inputs."""
    values = ((build.version, build.code_digest, build.listing.recipe_digest) for build in builds)
    return tuple(sorted({value for group in values for value in group if value}))


@dataclass(frozen=True)
class Project:
    """Everything that a wheelhouse knows about one package."""

    builds: Mapping[str, StoredBuild] = field(default_factory=dict)
    """The builds by file name, including pruned builds."""
    recalls: tuple[Recall, ...] = ()

    def with_build(self, build: StoredBuild) -> "Project":
        """Return the project with a build added or replaced."""
        return Project({**self.builds, build.file: build}, self.recalls)

    def with_recalls(self, recalls: Iterable[Recall]) -> "Project":
        """Return the project with its recalls replaced."""
        return Project(self.builds, tuple(recalls))

    def with_listing(self, file: str, **fields: object) -> "Project":
        """Return the project with some fields of one file's listing changed."""
        build = self.builds[file]
        listing = replace(build.listing, **fields)
        if listing == build.listing:
            return self
        return self.with_build(replace(build, listing=listing))

    def with_entry(self, file: str, index: str, **fields: object) -> "Project":
        """Return the project with some fields of one file's entry in an index changed."""
        listing = self.builds[file].listing
        entry = replace(listing.entry(index), **fields)
        if entry == listing.entry(index):
            return self
        return self.with_listing(file, entries=listing.entries | {index: entry})

    def rivals(self, file: str, index: str) -> list[StoredBuild]:
        """Return the builds in an index that share a file's slot, including the file itself."""
        slot = self.builds[file].slot
        listed = (build for build in self.builds.values() if index in build.listing.indexes)
        return [build for build in listed if build.slot == slot]

    def leader(self, file: str, index: str) -> StoredBuild | None:
        """Return the build that the index currently offers for a file's slot, or None."""
        return current_in(index, self.rivals(file, index)).get(self.builds[file].slot)
