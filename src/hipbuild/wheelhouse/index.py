"""List, rank, withdraw and yank files, and keep the pages in step with that."""

import shlex
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

import msgspec

from hipbuild import events, files
from hipbuild.documents import encode_record
from hipbuild.errors import CheckError, HipbuildError, InputError
from hipbuild.redaction import redact
from hipbuild.wheelhouse import catalog, derived
from hipbuild.wheelhouse.manifest import Manifest
from hipbuild.wheelhouse.results import withdrawal
from hipbuild.wheelhouse.standing import Build, Listing, rank, target_of
from hipbuild.wheelhouse.store import Wheelhouse

Decision = tuple[Listing, dict[str, str]]
"""A file's listing, and the indexes in which it is not current, with the reason."""


def offer(house: Wheelhouse, manifest: Manifest, indexes: Sequence[str]) -> list[Path]:
    """List a file, as current unless it is a variant. Return the indexes' folders.

    It is not listed where a check has withdrawn it.
    """
    listing, refusals = _list(house, manifest, indexes, displace=False)
    for index, reason in refusals.items():
        events.warn(
            f"this build is not the current one in {index}, because {reason}. An exact pin "
            f"or its path installs it; to make it current: hipbuild index promote {manifest.file}"
        )
    if listing.yanked:
        events.warn(f"this build is yanked: {listing.yanked}. {_how_to_unyank(manifest)}")
    offered = [index for index in indexes if index not in listing.withdrawn]
    return [house.root / index / "simple" for index in offered if manifest.kind == "wheel"]


def apply_results(house: Wheelhouse, manifest: Manifest) -> dict[str, str]:
    """Withdraw a file, or offer it again, as its records say. Return where it is withdrawn."""
    return _list(house, manifest, [], displace=False)[0].withdrawn


def promote(house: Wheelhouse, file_name: str, *, dry_run: bool) -> list[str]:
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
        _list(house, manifest, indexes, displace=True)
    return indexes


def yank(house: Wheelhouse, file_name: str, reason: str | None, *, dry_run: bool) -> list[str]:
    """With no reason, undo that. Return the indexes that list the file."""
    manifest = house.published(file_name)
    # Arguments may hold bytes that are no text.
    text = reason and redact(" ".join(reason.split())).encode(errors="replace").decode()

    def decide(old: Listing, _others: Sequence[Build]) -> Decision:
        return msgspec.structs.replace(old, yanked=text), {}

    if not dry_run:
        _change(house, manifest, decide)
    return list(house.listing_of(manifest).indexes)


def withdrawn_error(house: Wheelhouse, manifest: Manifest, reasons: dict[str, str]) -> CheckError:
    return CheckError(
        "withdrawn",
        f"{manifest.file} is withdrawn from {', '.join(reasons)}",
        detail="\n".join(dict.fromkeys(reasons.values())),
        hint="mend the source or the recipe. It is offered again once that check passes: "
        f"hipbuild verify {shlex.quote(str(house.path_of(manifest)))}",
    )


def _how_to_unyank(manifest: Manifest) -> str:
    return f"To offer it again: hipbuild index yank --undo {manifest.file}"


def _list(
    house: Wheelhouse, manifest: Manifest, asked: Sequence[str], *, displace: bool
) -> Decision:
    def decide(old: Listing, others: Sequence[Build]) -> Decision:
        withdrawn = dict(_withdrawals(house, manifest, {*asked, *old.indexes, *old.withdrawn}))
        indexes = [i for i in dict.fromkeys([*asked, *old.withdrawn]) if i not in withdrawn]
        # One that is offered again takes its old rank, if it had one.
        to_rank = [index for index in indexes if index in asked or index not in old.indexes]
        own = Build.of(manifest, msgspec.structs.replace(old, withdrawn=withdrawn))
        return rank(own, to_rank, others, displace=displace)

    return _change(house, manifest, decide)


def _withdrawals(
    house: Wheelhouse, manifest: Manifest, indexes: set[str]
) -> Iterator[tuple[str, str]]:
    checks = house.checks_of(manifest)
    for index in sorted(indexes):
        if failure := withdrawal(checks, target_of(index)):
            yield index, f"it failed the check {failure.name}: {failure.detail}"


def _change(
    house: Wheelhouse, manifest: Manifest, decide: Callable[[Listing, Sequence[Build]], Decision]
) -> Decision:
    project, path = manifest.name, house.listing_path(manifest)

    def pending(builds: Sequence[Build]) -> tuple[derived.Changes, Decision]:
        others = [build for build in builds if build.file != manifest.file]
        listing, refusals = decide(old := house.listing_of(manifest), others)
        own: derived.Changes = {} if listing == old else {path: encode_record(listing)}
        pages = derived.changes_for(house, project, [Build.of(manifest, listing), *others])
        return own | pages, (listing, refusals)

    mark = catalog.unfinished_mark(house, project)
    if path.exists():  # With nothing to change there is no lock: a read-only wheelhouse serves.
        changes, decision = pending(catalog.builds_of(house, project))
        if not changes and not (mark.exists() and house.is_writable):
            return decision
    with house.locked() as is_alone:
        for other in catalog.unfinished_projects(house) if is_alone else ():
            _finish(house, other)
        # With no lock, another publisher may have overwritten the catalog with an older one.
        builds = catalog.builds_of(house, project) if is_alone else house.builds(project)
        changes, decision = pending(builds)
        mark.touch()
        derived.apply(changes)
        files.remove(mark)
    return decision


def _finish(house: Wheelhouse, project: str) -> None:
    """What a publisher that was killed left undone."""
    with suppress(HipbuildError):  # A damaged record stops only its own project.
        derived.apply(derived.changes_for(house, project, house.builds(project)))
        files.remove(catalog.unfinished_mark(house, project))
