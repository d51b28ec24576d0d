"""List, rank, withdraw and yank files, and keep the pages in step with that."""

import shlex
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

import msgspec

from hipbuild.base import events
from hipbuild.base.errors import CheckError, HipbuildError, InputError
from hipbuild.base.records import encode_record
from hipbuild.base.redaction import without_credentials
from hipbuild.wheelhouse import catalog, derived
from hipbuild.wheelhouse.manifest import Manifest
from hipbuild.wheelhouse.results import withdrawal
from hipbuild.wheelhouse.status import Listing, Slot, StoredBuild, current_in, rank, target_of
from hipbuild.wheelhouse.store import WheelhouseFolder

_Decision = tuple[Listing, dict[str, str]]
"""A file's listing, and the indexes in which it is not current, with the reason."""
_Edit = tuple[Manifest, Callable[[Listing, Sequence[StoredBuild]], _Decision]]
"""A file, and what decides its listing from the old one and from the file's rivals."""


def offer(house: WheelhouseFolder, manifest: Manifest, indexes: Sequence[str]) -> list[Path]:
    """List a file, as current unless it is a variant. Return the indexes' folders.

    It is not listed where a check has withdrawn it.
    """
    listing = offer_all(house, [(manifest, indexes)])[0]
    offered = [index for index in indexes if index not in listing.withdrawn]
    return [house.root / index / "simple" for index in offered if manifest.kind == "wheel"]


def offer_all(
    house: WheelhouseFolder, asked: Sequence[tuple[Manifest, Sequence[str]]]
) -> list[Listing]:
    """Offer each file in its indexes, in this order, and make the pages once."""
    edits = [_listing(house, manifest, indexes, displace=False) for manifest, indexes in asked]
    decisions = _change(house, edits)
    for (manifest, _), (listing, refusals) in zip(asked, decisions, strict=True):
        for index, reason in refusals.items():
            events.warn(
                f"this build is not the current one in {index}, because {reason}. An exact pin or "
                f"its path installs it; to make it current: hipbuild index promote {manifest.file}"
            )
        if listing.yanked:
            events.warn(f"this build is yanked: {listing.yanked}. {_how_to_unyank(manifest)}")
    return [listing for listing, _ in decisions]


def apply_results(house: WheelhouseFolder, manifest: Manifest) -> dict[str, str]:
    """Withdraw a file, or offer it again, as its records say. Return where it is withdrawn."""
    listing, _ = _change(house, [_listing(house, manifest, [], displace=False)])[0]
    return listing.withdrawn


def promote(house: WheelhouseFolder, file_name: str, *, dry_run: bool) -> list[str]:
    """Make a file current in every index that lists it, and return those."""
    manifest = house.published(file_name)
    listing = house.listing_of(manifest)
    if listing.yanked:
        message = f"{file_name} is yanked: {listing.yanked}"
        raise InputError("yanked", message, hint=_how_to_unyank(manifest))
    indexes = list(filter(listing.offers, listing.indexes))
    if listing.withdrawn and not indexes:
        raise withdrawn_error(house, manifest, listing.withdrawn)
    if not dry_run:
        _change(house, [_listing(house, manifest, indexes, displace=True)])
    return indexes


def yank(
    house: WheelhouseFolder, file_name: str, reason: str | None, *, dry_run: bool
) -> list[str]:
    """Stop offering a file, or with no `reason` offer it again. Return its indexes."""
    manifest = house.published(file_name)
    if reason:
        text = reason.encode(errors="replace").decode()  # Arguments may hold any bytes.
        reason = without_credentials(" ".join(text.split()))

    def decide(old: Listing, _others: Sequence[StoredBuild]) -> _Decision:
        return msgspec.structs.replace(old, yanked=reason), {}

    if not dry_run:
        _change(house, [(manifest, decide)])
    return list(house.listing_of(manifest).indexes)


def withdrawn_error(
    house: WheelhouseFolder, manifest: Manifest, reasons: dict[str, str]
) -> CheckError:
    """Return the error for a file that is withdrawn. `reasons` has one for each index."""
    return CheckError(
        "withdrawn",
        f"{manifest.file} is withdrawn from {', '.join(reasons)}",
        detail="\n".join(dict.fromkeys(reasons.values())),
        hint="mend the source or the recipe. It is offered again once that check passes: "
        f"hipbuild verify {shlex.quote(str(house.path_of(manifest)))}",
    )


def _how_to_unyank(manifest: Manifest) -> str:
    return f"To offer it again: hipbuild index yank --undo {manifest.file}"


def _listing(
    house: WheelhouseFolder, manifest: Manifest, asked: Sequence[str], *, displace: bool
) -> _Edit:
    def decide(old: Listing, others: Sequence[StoredBuild]) -> _Decision:
        checks, withdrawn = house.checks_of(manifest), {}
        for index in sorted({*asked, *old.indexes, *old.withdrawn}):
            if failure := withdrawal(checks, target_of(index)):
                withdrawn[index] = f"it failed the check {failure.name}: {failure.detail}"
        indexes = [i for i in dict.fromkeys([*asked, *old.withdrawn]) if i not in withdrawn]
        # One that is offered again takes its old rank, if it had one.
        to_rank = [index for index in indexes if index in asked or index not in old.indexes]
        own = StoredBuild.of(manifest, msgspec.structs.replace(old, withdrawn=withdrawn))
        return rank(own, to_rank, others, displace=displace)

    return manifest, decide


def _change(house: WheelhouseFolder, edits: Sequence[_Edit]) -> list[_Decision]:
    projects = dict.fromkeys(manifest.name for manifest, _ in edits)
    marks = [catalog.unfinished_mark(house, project) for project in projects]
    # With nothing to change there is no lock: a read-only wheelhouse serves.
    if all(house.listing_path(manifest).exists() for manifest, _ in edits):
        changes, decisions = _pending(house, edits, catalog.builds_of)
        if not changes and not (house.is_writable and any(map(Path.exists, marks))):
            return decisions
    with house.locked() as is_alone:
        for other in catalog.unfinished_projects(house) if is_alone else ():
            _finish(house, other)
        # With no lock, another publisher may have overwritten the catalog with an older one.
        read_builds = catalog.builds_of if is_alone else WheelhouseFolder.builds
        changes, decisions = _pending(house, edits, read_builds)
        for mark in marks:
            house.write(mark, b"")
        derived.apply(house, changes)
        for mark in marks:
            mark.unlink(missing_ok=True)
    return decisions


def _pending(
    house: WheelhouseFolder,
    edits: Sequence[_Edit],
    read_builds: Callable[[WheelhouseFolder, str], list[StoredBuild]],
) -> tuple[derived.Changes, list[_Decision]]:
    """Decide each edit in turn. Return the listings and pages to write, and the decisions."""
    projects = dict.fromkeys(manifest.name for manifest, _ in edits)
    builds = {name: {b.file: b for b in read_builds(house, name)} for name in projects}
    slots: dict[tuple[str, Slot], list[StoredBuild]] = {}
    for of_project in builds.values():
        for build in of_project.values():
            slots.setdefault((build.name, build.slot), []).append(build)
    listings: derived.Changes = {}
    decisions = []
    for manifest, decide in edits:
        path, old = house.listing_path(manifest), house.listing_of(manifest)
        slot = manifest.name, StoredBuild.of(manifest, old).slot
        rivals = [build for build in slots.get(slot, ()) if build.file != manifest.file]
        listing, refusals = decide(old, rivals)
        decisions.append((listing, refusals))
        if listing != old:
            listings[path] = encode_record(listing)
        builds[manifest.name][manifest.file] = StoredBuild.of(manifest, listing)
        slots[slot] = _leaders([builds[manifest.name][manifest.file], *rivals])
    pages = derived.changes_for(house, {name: [*each.values()] for name, each in builds.items()})
    return listings | pages, decisions


def _leaders(rivals: Sequence[StoredBuild]) -> list[StoredBuild]:
    """Return all that a later ranking needs: each index's current build, and its highest rank."""
    leaders: dict[str, StoredBuild] = {}
    for index, listed in catalog.by_index(rivals).items():
        highest = max(listed, key=lambda build: build.listing.indexes[index])
        leaders |= {build.file: build for build in (highest, *current_in(index, listed).values())}
    return list(leaders.values())


def _finish(house: WheelhouseFolder, project: str) -> None:
    """Do what a publisher that was killed left undone."""
    with suppress(HipbuildError):  # A damaged record stops only its own project.
        derived.apply(house, derived.changes_for(house, {project: house.builds(project)}))
        catalog.unfinished_mark(house, project).unlink(missing_ok=True)
