"""Which build is current in an index.

Hashes do not sort by age, so installers cannot tell. Of the builds with one name, public version
and wheel tag, one is offered and the others are yanked, which still lets an exact pin have them.
"""

from collections.abc import Iterable, Sequence
from typing import Annotated, Literal

import msgspec
from packaging.version import Version

from hipbuild.base.redaction import HIDDEN, as_recorded_today, with_strings
from hipbuild.gfx.target import Target
from hipbuild.recipe.model import Kind
from hipbuild.wheelhouse.manifest import Manifest, Variant

_ANY_ROCM = "any"
_TORCH = "-torch"
# The first folder of an index, as in rocm7.2 or rocm7.2-torch2.13.
INDEX_FOLDER = r"(?:any|rocm\d+\.\d+)(?:-torch\d+\.\d+)?"

# These come from other machines too, and become parts of paths.
FileName = Annotated[str, msgspec.Meta(pattern=r"^\w[^/\\\x00]*\Z")]
IndexName = Annotated[str, msgspec.Meta(pattern=rf"^{INDEX_FOLDER}/[\w-]+\Z")]

Slot = tuple[str, str]
State = Literal["current", "superseded", "held", "rolled-back", "withdrawn", "yanked"]


class Listing(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """Where a file is listed, and what keeps it out of use. Of its records, this alone changes."""

    schema: Literal[1]
    indexes: dict[IndexName, int]
    """The indexes that list a file, each with its rank there. The highest rank is current."""
    withdrawn: dict[IndexName, str]
    """The indexes for whose target it failed a check, each with the reason."""
    yanked: str | None
    """Why a person took it out of use."""
    yanked_with_release: bool = False
    """It was not yanked by itself, so it comes back with its release."""
    held: dict[IndexName, str] = {}
    """The indexes in which it waits for the rest of its release, each with the reason."""
    rolled_back: dict[IndexName, str] = {}
    """The indexes in which an older release was promoted over it, each with that release."""
    pruned: str | None = None
    """When its file was deleted."""
    changed: dict[str, str] = {}
    """When `indexes`, `yanked` and `rolled_back` last changed. In a push, the later one holds."""

    def obstacle(self, index: str) -> tuple[State, str] | None:
        """Return what keeps the file from being current in `index`, whatever its rank, and why."""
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
        """Tell whether `index` lists the file, and nothing keeps it out of use there."""
        return index in self.indexes and not self.obstacle(index)

    @property
    def places(self) -> list[str]:
        """The indexes that it was published for, withdrawn or not."""
        return sorted({*self.indexes, *self.withdrawn})


UNLISTED = Listing(schema=1, indexes={}, withdrawn={}, yanked=None)


class StoredBuild(msgspec.Struct, frozen=True, kw_only=True):
    """A file's listing, and as much of its manifest as ranks and pages need."""

    file: FileName
    name: FileName
    version: str
    tag: str
    kind: Kind
    sha256: str
    size: int
    requires_python: str | None
    metadata_sha256: str | None
    created: str
    recipe: str | None
    request_key: str | None
    variant: Variant
    glibc: str | None
    listing: Listing

    @classmethod
    def of(cls, manifest: Manifest, listing: Listing) -> "StoredBuild":
        """Make the brief form of a manifest and its listing."""
        shared = set(cls.__struct_fields__) & set(Manifest.__struct_fields__)
        values = {name: getattr(manifest, name) for name in shared}
        return cls(**values, glibc=manifest.needs.glibc, listing=listing)

    @property
    def release(self) -> str:
        """Its version without the label, which its builds for all targets and Pythons share."""
        return self.version.partition("+")[0]

    @property
    def slot(self) -> Slot:
        """What rivals share. All versions of a program compete, as `install` takes no range."""
        return self.release if self.kind == "wheel" else "", self.tag


def index_for(rocm: str | None, target: Target, torch: str | None = None) -> str:
    """Return the name of the index for a ROCm release or any, a target, and a torch or any."""
    folder = f"rocm{rocm}" if rocm else _ANY_ROCM
    if torch:
        folder += f"{_TORCH}{torch}"
    return f"{folder}/{target.folder_name}"


def indexes_for(manifest: Manifest, targets: Iterable[Target]) -> list[str]:
    """Return the index in which a build belongs, for each of these targets."""
    return [index_for(manifest.rocm, target, manifest.pinned_torch) for target in targets]


def torch_of(index: str) -> str | None:
    """Return the release of torch that an index is for, or None if it suits any."""
    return index.partition("/")[0].partition(_TORCH)[2] or None


def target_of(index: str) -> Target:
    """Return the target that an index is for."""
    return Target.from_folder_name(index.partition("/")[2])


def release_of(index: str) -> Version | None:
    """Return the ROCm release that an index is for, or None if it suits any."""
    folder = index.partition("/")[0].partition(_TORCH)[0]
    return None if folder == _ANY_ROCM else Version(folder.removeprefix("rocm"))


def release_order(index: str) -> Version:
    """Return a key that sorts indexes by ROCm release, with those for any ROCm first."""
    return release_of(index) or Version("0")


def included_in(index: str) -> list[str]:
    """Return the indexes whose wheels this one serves: those for any ROCm or torch, then itself."""
    release, target = release_of(index), target_of(index)
    rocms, torches = (None, str(release) if release else None), (None, torch_of(index))
    general = (index_for(rocm, target, torch) for torch in torches for rocm in rocms)
    return list(dict.fromkeys([*general, index]))


def precedence(build: StoredBuild) -> tuple[bool, Version]:
    """Return the sort key of installers: a release over a pre-release, then the higher version."""
    version = Version(build.release)
    return not version.is_prerelease, version


def by_index(builds: Iterable[StoredBuild]) -> dict[str, list[StoredBuild]]:
    """Group builds by the indexes that list them."""
    listed: dict[str, list[StoredBuild]] = {}
    for build in builds:
        for index in build.listing.indexes:
            listed.setdefault(index, []).append(build)
    return listed


def current_in(index: str, builds: Iterable[StoredBuild]) -> dict[Slot, StoredBuild]:
    """Return the build that `index` offers for each slot."""
    offered = (build for build in builds if build.listing.offers(index))
    ranked = sorted(offered, key=lambda build: (build.listing.indexes[index], build.file))
    return {build.slot: build for build in ranked}


def newest_in(index: str, builds: Iterable[StoredBuild]) -> dict[str, StoredBuild]:
    """Return, for each tag, the build that an installer takes from `index` with no pin."""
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
    for build in builds:
        for index in build.listing.places:
            place = build.file, index
            if obstacle := build.listing.obstacle(index):
                states[place] = obstacle[0]
            else:
                states[place] = "current" if place in current else "superseded"
    return states


def rank(
    build: StoredBuild, indexes: Sequence[str], rivals: Sequence[StoredBuild], *, displace: bool
) -> tuple[Listing, dict[str, str]]:
    """Return the listing of `build` once it is offered in `indexes`, ahead of its `rivals`.

    Unless it is to `displace` them, a variant stays behind. The reasons for that are returned too.
    """
    listing, refusals = build.listing, {}
    ranks = dict(listing.indexes)
    for index in indexes:
        ranks.setdefault(index, 0)
        current = current_in(index, [build, *rivals]).get(build.slot)
        if listing.yanked or index in listing.rolled_back or current is build:
            continue
        reason = _why_a_variant(build, current) if current and not displace else None
        if reason:
            refusals[index] = reason
        else:
            # Above a yanked one too, which would otherwise come back ahead of it.
            ranks[index] = max(each.listing.indexes.get(index, 0) for each in (build, *rivals)) + 1
    held = {index: reason for index, reason in listing.held.items() if index not in indexes}
    return msgspec.structs.replace(listing, indexes=ranks, held=held), refusals


def _comparable(variant: Variant, other: Variant) -> dict[str, object]:
    """Return a variant in the form of today's records, without the options that are secrets."""
    both = [*variant.options.items(), *other.options.items()]
    secret = {name for name, value in both if value == HIDDEN}
    options = {name: value for name, value in variant.options.items() if name not in secret}
    fields = msgspec.structs.asdict(variant) | {"options": options}
    return dict(with_strings(fields, as_recorded_today))


def _why_a_variant(new: StoredBuild, current: StoredBuild) -> str | None:
    ours = _comparable(new.variant, current.variant)
    theirs = _comparable(current.variant, new.variant)
    if differing := [name for name in ours if ours[name] != theirs[name]]:
        return f"it differs in its {' and '.join(differing)}"
    if Version(new.glibc or "0") > Version(current.glibc or "0"):
        return f"it needs a newer glibc ({new.glibc})"
    return None
