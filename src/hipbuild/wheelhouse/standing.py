"""Which build is current in an index.

Hashes do not sort by age, so installers cannot tell. Of the builds with one name, public version
and wheel tag, one is current and the others are yanked, which still lets an exact pin have them.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import msgspec
from packaging.version import Version

from hipbuild.gfx import Target
from hipbuild.wheelhouse.manifest import Manifest

ANY_ROCM = "any"


class Listing(msgspec.Struct, frozen=True, kw_only=True):
    schema: int = 1
    indexes: dict[str, int] = {}
    """The indexes that list a file, each with its rank there. The highest rank is current."""
    withdrawn: dict[str, str] = {}
    """The indexes for whose target it failed a check, each with the reason."""


@dataclass(frozen=True)
class Build:
    manifest: Manifest
    listing: Listing


def index_for(rocm: str | None, target: Target) -> str:
    return f"{f'rocm{rocm}' if rocm else ANY_ROCM}/{target.folder_name}"


def target_of(index: str) -> Target:
    return Target.from_folder_name(index.partition("/")[2])


def current_beside(manifest: Manifest, index: str, builds: Iterable[Build]) -> Build | None:
    """The current one among the builds that compete with `manifest`, which may be its own."""
    rivals = [
        build
        for build in builds
        if index in build.listing.indexes.keys() - build.listing.withdrawn
        and _slot(build.manifest) == _slot(manifest)
    ]
    return max(rivals, key=lambda b: (b.listing.indexes[index], b.manifest.file), default=None)


def rank(
    build: Build, indexes: Iterable[str], others: Sequence[Build], *, displace: bool
) -> tuple[Listing, dict[str, str]]:
    """The listing of `build` once it is asked for, and why it is not current where it is not."""
    manifest, ranks, refusals = build.manifest, dict(build.listing.indexes), {}
    for index in indexes:
        current = current_beside(manifest, index, [build, *others])
        if not current:
            ranks[index] = 1
        elif not displace and (reason := _why_a_variant(manifest, current.manifest)):
            ranks.setdefault(index, 0)
            refusals[index] = reason
        elif current.manifest != manifest:
            ranks[index] = current.listing.indexes[index] + 1
    return msgspec.structs.replace(build.listing, indexes=ranks), refusals


def _why_a_variant(new: Manifest, current: Manifest) -> str | None:
    ours, theirs = (msgspec.structs.asdict(manifest.variant) for manifest in (new, current))
    if differing := [name for name in ours if ours[name] != theirs[name]]:
        return f"it differs in its {' and '.join(differing)}"
    if Version(new.needs.glibc or "0") > Version(current.needs.glibc or "0"):
        return f"it needs a newer glibc ({new.needs.glibc})"
    return None


def _slot(manifest: Manifest) -> tuple[str, str]:
    """`install` takes no version range, so all versions of a program compete."""
    return Version(manifest.version).public if manifest.kind == "wheel" else "", manifest.tag
