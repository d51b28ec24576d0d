"""The state of each build in each index, and the build that an installer selects.

Hashes do not sort by age, so installers cannot choose among the builds with one name, public
version and wheel tag. The pages offer one and mark the others as yanked, so an exact pin still
installs them. This module reads that state, and `rules.py` changes it.
"""

from collections.abc import Iterable, Sequence
from functools import cache
from typing import Annotated, Literal

import msgspec
from packaging.version import Version

from hipbuild.gpu.targets.target import Target
from hipbuild.recipe.model import Kind
from hipbuild.wheelhouse.manifest import FileName, Manifest, Sha256, Variant

_ANY_ROCM = "any"
_TORCH = "-torch"
# The first component of an index name, as in rocm7.2 or rocm7.2-torch2.13.
INDEX_DIRECTORY = r"(?:any|rocm\d+\.\d+)(?:-torch\d+\.\d+)?"

IndexName = Annotated[str, msgspec.Meta(pattern=rf"^{INDEX_DIRECTORY}/[\w-]+\Z")]

Slot = tuple[str, str]
"""A (release, tag) pair. Builds in the same slot are rivals: an index offers only one."""

State = Literal["current", "superseded", "held", "rolled-back", "withdrawn", "yanked"]


class Entry(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """The state that the rules keep for a file in one index."""

    set_aside: bool = False
    """Whether the file is a variant that must be promoted before the index offers it."""
    promoted: bool = False
    requests: tuple[str, ...] = ()
    """A random ID for each request to make it current. A push repeats each request once."""
    cells: tuple[str, ...] = ()
    """The matrix cells that the file has passed for."""
    waits_for: tuple[str, ...] | None = None
    """The cells that must pass before it goes live. None if it is not waiting."""


class Listing(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """Where a file is listed, and in what state. This is a file's only mutable record."""

    schema: Literal[1, 2]
    indexes: dict[IndexName, int]
    """The indexes that list a file, with its rank in each. The highest rank is current."""
    withdrawn: dict[IndexName, str]
    """The indexes that the file is withdrawn from after a failed check, with the reasons."""
    yanked: str | None
    """The reason given by the person who yanked it."""
    yanked_with_release: bool = False
    held: dict[IndexName, str] = {}
    """The indexes where the file is waiting for the rest of its release, with the reasons."""
    rolled_back: dict[IndexName, str] = {}
    """The indexes where an older release was promoted over the file, with that release."""
    pruned: str | None = None
    """When the file was deleted. It can still be yanked, for users who have a copy."""
    changed: dict[str, str] = {}
    """Only in schema 1, and never read."""
    sequence: int = 0
    """The order in which this wheelhouse received the project's files."""
    is_variant: bool | None = None
    """None if no run has recorded it, as for a wheel from `index add`."""
    recipe_digest: str | None = None
    """A hash of its source, options and recipe, which is the same for every target."""
    entries: dict[IndexName, Entry] = {}

    def entry(self, index: str) -> Entry:
        """Return the file's entry for `index`, or a default entry."""
        return self.entries.get(index) or Entry()

    def obstacle(self, index: str) -> tuple[State, str] | None:
        """Return the state and reason that block the file in `index` at any rank, or None."""
        if index in self.withdrawn:
            return "withdrawn", self.withdrawn[index]
        if self.yanked:
            return "yanked", self.yanked
        if index in self.held:
            return "held", f"it is held, because {self.held[index]}"
        if index in self.rolled_back:
            return "rolled-back", f"it was rolled back to {self.rolled_back[index]}"
        return None

    def offers(self, index: str) -> bool:
        """Return whether `index` lists the file, and the file is eligible to be current there."""
        is_blocked = self.pruned or self.obstacle(index) or self.entry(index).set_aside
        return index in self.indexes and not is_blocked

    @property
    def places(self) -> list[str]:
        """The indexes that the file was published to, including those it is withdrawn from."""
        return sorted({*self.indexes, *self.withdrawn})


UNLISTED = Listing(schema=2, indexes={}, withdrawn={}, yanked=None)


class StoredBuild(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """A file's listing, plus the manifest fields needed for ranking and index pages."""

    file: FileName
    name: FileName
    version: str
    tag: str
    kind: Kind
    sha256: Sha256
    size: int
    requires_python: str | None
    metadata_sha256: str | None
    created: str
    recipe: str | None
    request_key: str | None
    variant: Variant
    glibc: str | None
    listing: Listing
    code_digest: str | None = None

    @classmethod
    def of(cls, manifest: Manifest, listing: Listing) -> "StoredBuild":
        """Create a `StoredBuild` from a manifest and its listing."""
        shared = set(cls.__struct_fields__) & set(Manifest.__struct_fields__)
        values = {name: getattr(manifest, name) for name in shared}
        glibc = manifest.needs.glibc
        return cls(**values, glibc=glibc, listing=listing, code_digest=manifest.code_digest)

    @property
    def release(self) -> str:
        """The public version, which is shared by the builds for all targets and Pythons."""
        return self.version.partition("+")[0]

    @property
    def slot(self) -> Slot:
        """The build's slot. All versions of a binary share one, as `install` accepts no range."""
        return self.release if self.kind == "wheel" else "", self.tag

    @property
    def arrival(self) -> tuple[int, str]:
        """A key that sorts builds from oldest to newest. Schema 1 recorded only the time."""
        return self.listing.sequence, self.created


def index_for(rocm: str | None, target: Target, torch: str | None = None) -> str:
    """Return an index name, such as rocm7.2-torch2.13/gfx90a. None means any ROCm or any torch."""
    directory = f"rocm{rocm}" if rocm else _ANY_ROCM
    if torch:
        directory += f"{_TORCH}{torch}"
    return f"{directory}/{target.directory_name}"


def indexes_for(manifest: Manifest, targets: Iterable[Target]) -> list[str]:
    """Return the index in which a build belongs, for each of these targets."""
    return [index_for(manifest.rocm, target, manifest.pinned_torch) for target in targets]


def torch_of(index: str) -> str | None:
    """Return the torch release that an index is for, or None if it works with any."""
    return index.partition("/")[0].partition(_TORCH)[2] or None


def target_of(index: str) -> Target:
    """Return the target that an index is for."""
    return Target.from_directory_name(index.partition("/")[2])


def release_of(index: str) -> Version | None:
    """Return the ROCm release that an index is for, or None if it works with any."""
    directory = index.partition("/")[0].partition(_TORCH)[0]
    return None if directory == _ANY_ROCM else Version(directory.removeprefix("rocm"))


def release_order(index: str) -> Version:
    """Return a key that sorts indexes by ROCm release, with those for any ROCm first."""
    return release_of(index) or Version("0")


@cache
def included_in(index: str) -> list[str]:
    """Return the indexes whose wheels appear on this index's pages, ending with the index itself.

    For example, rocm7.2/gfx90a includes any/gfx90a and rocm7.2/gfx90a.
    """
    release = release_of(index)
    target = target_of(index)
    rocms = (None, str(release) if release else None)
    torches = (None, torch_of(index))
    general = (index_for(rocm, target, torch) for torch in torches for rocm in rocms)
    return list(dict.fromkeys([*general, index]))


def precedence(build: StoredBuild) -> tuple[bool, Version]:
    """Return a sort key that matches installers: final releases first, then higher versions."""
    version = Version(build.release)
    return not version.is_prerelease, version


def unpruned(builds: Iterable[StoredBuild]) -> list[StoredBuild]:
    """Exclude pruned builds. Their files may still exist, since pages are updated first."""
    return [build for build in builds if not build.listing.pruned]


def by_index(builds: Iterable[StoredBuild]) -> dict[str, list[StoredBuild]]:
    """Group builds by the indexes that list them."""
    listed: dict[str, list[StoredBuild]] = {}
    for build in unpruned(builds):
        for index in build.listing.indexes:
            listed.setdefault(index, []).append(build)
    return listed


def current_in(index: str, builds: Iterable[StoredBuild]) -> dict[Slot, StoredBuild]:
    """Return the build that `index` offers for each slot."""
    offered = (build for build in builds if build.listing.offers(index))
    ranked = sorted(offered, key=lambda build: (build.listing.indexes[index], build.file))
    return {build.slot: build for build in ranked}


def newest_in(index: str, builds: Iterable[StoredBuild]) -> dict[str, StoredBuild]:
    """Return, for each tag, the build that an unpinned install selects from `index`."""
    offered = sorted(current_in(index, builds).values(), key=precedence)
    return {build.tag: build for build in offered}


def states_of(builds: Sequence[StoredBuild]) -> dict[tuple[str, str], State]:
    """Return the state of one project's builds, by file and index. One release is current."""
    current = set()
    for index, listed in by_index(builds).items():
        newest = newest_in(index, listed).values()
        highest = max(map(precedence, newest), default=None)
        current |= {(build.file, index) for build in newest if precedence(build) == highest}
    states: dict[tuple[str, str], State] = {}
    for build in unpruned(builds):
        for index in build.listing.places:
            place = build.file, index
            if obstacle := build.listing.obstacle(index):
                states[place] = obstacle[0]
            else:
                states[place] = "current" if place in current else "superseded"
    return states
