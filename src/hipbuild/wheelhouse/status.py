"""The state of each build in each index, and the build that an installer selects.

Local versions end in a hash, which does not sort by age, so installers cannot choose among builds
with the same name, public version and wheel tag. Index pages mark all but one of them as yanked,
and an exact pin still installs any. This module reads the state, and `rules.py` changes it.

In each index, a build is in one of these states:

- current: an unpinned install selects it.
- superseded: a newer or preferred build is selected instead.
- held: it is not released yet, usually because other builds of its version have not passed.
- rolled-back: a user promoted an older version.
- withdrawn: it failed a check.
- yanked: a user yanked it.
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
"""A (public version, tag) pair. An index marks all but one build with the same pair as yanked."""

State = Literal["current", "superseded", "held", "rolled-back", "withdrawn", "yanked"]


class Entry(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """A file's promotion and build matrix bookkeeping for one index."""

    set_aside: bool = False
    """Whether installers skip the file until it is promoted, as it is not a default build."""
    promoted: bool = False
    requests: tuple[str, ...] = ()
    """A random ID for each request to publish or promote the file. A push replays each once."""
    cells: tuple[str, ...] = ()
    """The build matrix entries (cells) for which the file has passed its checks."""
    waits_for: tuple[str, ...] | None = None
    """The build matrix entries that must pass before the file is released, or None."""


class Listing(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """The indexes that list an artifact, and its state in each. Stored as FILE.listing.

    This is an artifact's only mutable record.
    """

    schema: Literal[1, 2]
    indexes: dict[IndexName, int]
    """The file's rank in each index that lists it.

    Among builds with the same public version and tag, installers get the highest eligible rank.
    """
    withdrawn: dict[IndexName, str]
    """The indexes that the file is withdrawn from after a failed check, with the reasons."""
    yanked: str | None
    """The reason that the user gave for yanking the file, or None if it is not yanked."""
    yanked_with_release: bool = False
    held: dict[IndexName, str] = {}
    """The indexes where the file is not yet released to installers, with the reasons."""
    rolled_back: dict[IndexName, str] = {}
    """The indexes where an older version was promoted over the file, with that version."""
    pruned: str | None = None
    """When `index prune` deleted the file. It can still be yanked, for users who have a copy."""
    changed: dict[str, str] = {}
    """An unused field, which only schema 1 records contain."""
    sequence: int = 0
    """The file's position in the order that this wheelhouse received the project's files."""
    is_variant: bool | None = None
    """Whether the build used non-default options or source. None if unknown (`index add`)."""
    recipe_digest: str | None = None
    """A hash of the build's source, options and recipe, which is the same for every GPU target."""
    entries: dict[IndexName, Entry] = {}

    def entry(self, index: str) -> Entry:
        """Return the file's promotion and build matrix state in `index`, with defaults if unset."""
        return self.entries.get(index) or Entry()

    def obstacle(self, index: str) -> tuple[State, str] | None:
        """Return (state, reason) if `index` has the file withdrawn, yanked, held or rolled back."""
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
        """Return whether `index` may give this file to pip and uv, if no other build outranks it.

        The index must list the file, and the file must not be pruned, withdrawn, yanked, held,
        rolled back, or a non-default build that awaits promotion.
        """
        is_blocked = self.pruned or self.obstacle(index) or self.entry(index).set_aside
        return index in self.indexes and not is_blocked

    @property
    def places(self) -> list[str]:
        """The indexes that the file was published to, including those it is withdrawn from."""
        return sorted({*self.indexes, *self.withdrawn})


UNLISTED = Listing(schema=2, indexes={}, withdrawn={}, yanked=None)


class StoredBuild(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """A stored artifact: its state in each index, and the manifest fields that indexes need."""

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
        """Combine an artifact's manifest and its .listing record."""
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
        """The (public version, tag) pair within which an index chooses a single build.

        For a binary the version is "", because `hipbuild install` accepts no version range.
        """
        return self.release if self.kind == "wheel" else "", self.tag

    @property
    def arrival(self) -> tuple[int, str]:
        """A key that sorts builds by when the wheelhouse received them, then by build time."""
        return self.listing.sequence, self.created


def index_for(rocm: str | None, target: Target, torch: str | None = None) -> str:
    """Return an index name, such as rocm7.2-torch2.13/gfx90a. None means any ROCm or any torch."""
    directory = f"rocm{rocm}" if rocm else _ANY_ROCM
    if torch:
        directory += f"{_TORCH}{torch}"
    return f"{directory}/{target.directory_name}"


def indexes_for(manifest: Manifest, targets: Iterable[Target]) -> list[str]:
    """Return the name of the index that an artifact belongs in, for each of these GPU targets."""
    return [index_for(manifest.rocm, target, manifest.pinned_torch) for target in targets]


def torch_of(index: str) -> str | None:
    """Return the torch release that an index is for, or None if it works with any."""
    return index.partition("/")[0].partition(_TORCH)[2] or None


def target_of(index: str) -> Target:
    """Return the GPU target in an index name, such as gfx90a for rocm7.2/gfx90a."""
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
    """Return a key that sorts builds as installers do, with the preferred version last.

    Any final release sorts after every pre-release.
    """
    version = Version(build.release)
    return not version.is_prerelease, version


def unpruned(builds: Iterable[StoredBuild]) -> list[StoredBuild]:
    """Return the builds that `index prune` has not marked as deleted."""
    return [build for build in builds if not build.listing.pruned]


def by_index(builds: Iterable[StoredBuild]) -> dict[str, list[StoredBuild]]:
    """Group builds by the indexes that list them."""
    listed: dict[str, list[StoredBuild]] = {}
    for build in unpruned(builds):
        for index in build.listing.indexes:
            listed.setdefault(index, []).append(build)
    return listed


def current_in(index: str, builds: Iterable[StoredBuild]) -> dict[Slot, StoredBuild]:
    """Map each (public version, tag) pair to the build that installers get from `index`."""
    offered = (build for build in builds if build.listing.offers(index))
    ranked = sorted(offered, key=lambda build: (build.listing.indexes[index], build.file))
    return {build.slot: build for build in ranked}


def newest_in(index: str, builds: Iterable[StoredBuild]) -> dict[str, StoredBuild]:
    """Return, for each tag, the build that an unpinned install selects from `index`."""
    offered = sorted(current_in(index, builds).values(), key=precedence)
    return {build.tag: build for build in offered}


def states_of(builds: Sequence[StoredBuild]) -> dict[tuple[str, str], State]:
    """Map each (file name, index name) pair of one project's builds to its state.

    Only builds of an index's highest installable version are "current".
    """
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
