"""Which build is current in an index.

Hashes do not sort by age, so installers cannot tell. Of the builds with one name, public version
and wheel tag, one is current and the others are yanked, which still lets an exact pin have them.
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


class Listing(msgspec.Struct, frozen=True, kw_only=True):
    """Where a file is listed, withdrawn or yanked. Of its records, this one alone changes."""

    schema: Literal[1] = 1
    indexes: dict[IndexName, int] = {}
    """The indexes that list a file, each with its rank there. The highest rank is current."""
    withdrawn: dict[IndexName, str] = {}
    """The indexes for whose target it failed a check, each with the reason."""
    yanked: str | None = None
    """Why a person took it out of use."""

    def offers(self, index: str) -> bool:
        """Tell whether `index` lists the file, and it is neither withdrawn there nor yanked."""
        return index in self.indexes and index not in self.withdrawn and not self.yanked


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
    def slot(self) -> Slot:
        """What rivals share. All versions of a program compete, as `install` takes no range."""
        return self.version.partition("+")[0] if self.kind == "wheel" else "", self.tag


def index_for(rocm: str | None, target: Target, torch: str | None = None) -> str:
    """Return the name of the index for a ROCm release or any, a target, and a torch or any."""
    folder = f"rocm{rocm}" if rocm else _ANY_ROCM
    if torch:
        folder += f"{_TORCH}{torch}"
    return f"{folder}/{target.folder_name}"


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


def current_in(index: str, builds: Iterable[StoredBuild]) -> dict[Slot, StoredBuild]:
    """Return the current build of each slot in `index`."""
    offered = (build for build in builds if build.listing.offers(index))
    ranked = sorted(offered, key=lambda build: (build.listing.indexes[index], build.file))
    return {build.slot: build for build in ranked}


def rank(
    build: StoredBuild, indexes: Iterable[str], others: Sequence[StoredBuild], *, displace: bool
) -> tuple[Listing, dict[str, str]]:
    """Return the listing of `build` once it is in `indexes`, and why it is not current in some."""
    ranks, refusals = dict(build.listing.indexes), {}
    rivals = [build, *(other for other in others if other.slot == build.slot)]
    for index in indexes:
        current = current_in(index, rivals).get(build.slot)
        if build.listing.yanked:
            ranks.setdefault(index, 0)
        elif not current:
            ranks[index] = 1
        elif reason := None if displace else _why_a_variant(build, current):
            ranks.setdefault(index, 0)
            refusals[index] = reason
        elif current.file != build.file:
            # Above a yanked one too, which would otherwise come back ahead of it.
            ranks[index] = max(rival.listing.indexes.get(index, 0) for rival in rivals) + 1
    return msgspec.structs.replace(build.listing, indexes=ranks), refusals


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
