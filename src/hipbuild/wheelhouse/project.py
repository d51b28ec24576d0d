"""An immutable snapshot of one package's builds, yanks and rollbacks, for `rules.py` to use."""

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
    """The record of a yank or a rollback.

    It is kept after it is undone, so that a later `index push` cannot apply it again.
    """

    id: str
    kind: Literal["yank", "rollback"]
    release: str
    covers: tuple[str, ...]
    """The file names, full versions and input hashes that identify the affected builds."""
    reason: str
    """For a yank, the user's reason. For a rollback, the older version that was promoted."""
    target: str | None = None
    """The GPU target that a rollback applies to, as spelled in index names. None for a yank."""
    is_release: bool = False
    """Whether it applies to a whole public version, rather than to one file or full version."""
    is_pushed: bool = False
    """Whether it was pushed from another wheelhouse."""
    is_migrated: bool = False
    lifted: tuple[str, ...] = ()
    """The file names and full versions for which it was undone, or `ALL` for every build."""

    def applies_to(self, build: StoredBuild) -> bool:
        """Return whether this yank or rollback covers `build` and is not undone for it."""
        if build.release != self.release or {ALL, build.file, build.version} & {*self.lifted}:
            return False
        return bool({build.file, *identities_of([build])} & {*self.covers})

    def with_lifted(self, names: Iterable[str]) -> "Recall":
        """Return a copy that is marked as undone for these file names or full versions."""
        return replace(self, lifted=tuple(sorted({*self.lifted, *names})))


def identities_of(builds: Iterable[StoredBuild]) -> tuple[str, ...]:
    """Return the builds' full versions and input hashes, for use in `Recall.covers`.

    A later build from the same source, recipe and options has a matching hash, even for another
    GPU.
    """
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
        """Return a copy with its yanks and rollbacks replaced by `recalls`."""
        return Project(self.builds, tuple(recalls))

    def with_listing(self, file: str, **fields: object) -> "Project":
        """Return a copy in which these fields of one file's `Listing` are changed."""
        build = self.builds[file]
        listing = replace(build.listing, **fields)
        if listing == build.listing:
            return self
        return self.with_build(replace(build, listing=listing))

    def with_entry(self, file: str, index: str, **fields: object) -> "Project":
        """Return a copy in which these fields of one file's `Entry` for `index` are changed."""
        listing = self.builds[file].listing
        entry = replace(listing.entry(index), **fields)
        if entry == listing.entry(index):
            return self
        return self.with_listing(file, entries=listing.entries | {index: entry})

    def rivals(self, file: str, index: str) -> list[StoredBuild]:
        """Return the builds in `index` that compete with `file` for installs, and `file` itself.

        Wheels compete if they have the same public version and tag, and binaries if they have the
        same tag.
        """
        slot = self.builds[file].slot
        listed = (build for build in self.builds.values() if index in build.listing.indexes)
        return [build for build in listed if build.slot == slot]

    def leader(self, file: str, index: str) -> StoredBuild | None:
        """Return the build that installers get from `index` for `file`'s public version and tag.

        That may be `file` itself or a competing build. Return None if no such build is installable.
        """
        return current_in(index, self.rivals(file, index)).get(self.builds[file].slot)
