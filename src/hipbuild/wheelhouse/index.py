"""List stored files in their indexes: first held, then released. Withdraw those that fail."""

import os
import shlex
from collections.abc import Sequence

from hipbuild.base import events
from hipbuild.base.errors import CheckError
from hipbuild.wheelhouse.ledger import Ledger, publish_with
from hipbuild.wheelhouse.manifest import Manifest
from hipbuild.wheelhouse.results import withdrawal
from hipbuild.wheelhouse.status import StoredBuild, target_of
from hipbuild.wheelhouse.store import WheelhouseFolder

Placed = tuple[Manifest, Sequence[str]]
"""A file, and the indexes that it is meant for."""

_STILL_RUNNING = "the run that built it has not ended"


def hold(house: WheelhouseFolder, manifest: Manifest, indexes: Sequence[str]) -> dict[str, str]:
    """List a file as held where it is new. Return where a check has withdrawn it, and why."""

    def decide(ledger: Ledger) -> None:
        build = ledger.build_of(manifest)
        new = [index for index in indexes if index not in build.listing.places]
        ledger.change(build, held=build.listing.held | dict.fromkeys(new, _STILL_RUNNING))
        follow_results(ledger, manifest, new)

    listing = house.listing_of(manifest.file)
    withdrawn = _withdrawals(house, manifest, listing.places)
    if withdrawn == listing.withdrawn and set(indexes) <= set(listing.places):
        return withdrawn
    ledger = publish_with(house, [manifest.name], decide)
    return ledger.builds(manifest.name)[manifest.file].listing.withdrawn


def release(house: WheelhouseFolder, placed: Sequence[Placed], failure: str | None) -> str | None:
    """Offer the builds of one release all at once, or go on holding them and return the reason.

    `failure` says what has gone wrong with one of them. What is live already stays so.
    """
    warnings: list[str] = []

    def decide(ledger: Ledger) -> None:
        builds = [(ledger.build_of(manifest), indexes) for manifest, indexes in placed]
        warnings[:] = filter(None, (_recall_warning(house, *each) for each in builds))
        recalled = (
            f"{b.version} is out of use" for b, at in builds if _recall_warning(house, b, at)
        )
        if reason := failure or next(recalled, None):
            _keep_holding(ledger, builds, reason)
        else:
            warnings.extend(text for each in placed for text in _offer(ledger, *each))

    name = placed[0][0].name
    builds = publish_with(house, [name], decide).builds(name)
    for text in dict.fromkeys(warnings):
        events.warn(text)
    reasons = (builds[m.file].listing.held.get(index) for m, at in placed for index in at)
    return next(filter(None, reasons), None)


def _keep_holding(
    ledger: Ledger, builds: Sequence[tuple[StoredBuild, Sequence[str]]], reason: str
) -> None:
    is_alone = sum(len(indexes) for _, indexes in builds) == 1
    for stale, indexes in builds:
        build = ledger.builds(stale.name)[stale.file]
        held = build.listing.held | {i: reason for i in indexes if i in build.listing.held}
        if is_alone and indexes[0] in build.listing.withdrawn:
            held.pop(indexes[0], None)  # Nothing waits for it, so `verify` may offer it again.
        ledger.change(build, held=held)


def offer_all(house: WheelhouseFolder, placed: Sequence[Placed]) -> None:
    """Offer each file in its indexes, in this order, and make the pages once."""
    warnings: list[str] = []

    def decide(ledger: Ledger) -> None:
        warnings.clear()
        for manifest, indexes in placed:
            warnings.extend(_offer(ledger, manifest, indexes))
            if warning := _recall_warning(house, ledger.build_of(manifest), indexes):
                warnings.append(warning)

    publish_with(house, [manifest.name for manifest, _ in placed], decide)
    for text in warnings:
        events.warn(text)


def _offer(ledger: Ledger, manifest: Manifest, indexes: Sequence[str]) -> list[str]:
    """Make a file current in `indexes`, unless it is withdrawn or a variant. Return warnings."""
    build = follow_results(ledger, manifest, indexes)
    sound = [index for index in indexes if index not in build.listing.withdrawn]
    promote = command_on(ledger.house, "promote", manifest.file)
    return [
        f"this build is not the current one in {index}, because {reason}. An exact pin or "
        f"its path installs it; to make it current: {promote}"
        for index, reason in ledger.rank(build, sound, displace=False).items()
    ]


def _recall_warning(
    house: WheelhouseFolder, build: StoredBuild, indexes: Sequence[str]
) -> str | None:
    listing = build.listing
    if listing.yanked:
        return f"this build is yanked: {listing.yanked}. {how_to_unyank(house, build)}"
    for index in indexes:
        if older := listing.rolled_back.get(index):
            promote = command_on(house, "promote", f"{build.name}=={build.release}")
            return f"this build was rolled back to {older}. To offer it again: {promote}"
    return None


def how_to_unyank(house: WheelhouseFolder, build: StoredBuild) -> str:
    """Return a sentence with the command that undoes the yank of a build."""
    what = f"{build.name}=={build.release}" if build.listing.yanked_with_release else build.file
    return f"To offer it again: {command_on(house, 'yank', '--undo', what)}"


def command_on(house: WheelhouseFolder, *words: str) -> str:
    """Return a shell line for one of the commands of `hipbuild index`, on this wheelhouse."""
    return shlex.join(["hipbuild", "index", *words, "--wheelhouse", os.path.relpath(house.root)])


def apply_results(house: WheelhouseFolder, manifest: Manifest) -> dict[str, str]:
    """Withdraw a file, or offer it again, as its records say. Return where it is withdrawn."""

    def decide(ledger: Ledger) -> None:
        follow_results(ledger, manifest, [])

    ledger = publish_with(house, [manifest.name], decide)
    return ledger.builds(manifest.name)[manifest.file].listing.withdrawn


def follow_results(ledger: Ledger, manifest: Manifest, asked: Sequence[str]) -> StoredBuild:
    """Withdraw a file where its checks say so, among its own indexes and those `asked` for.

    Where it is no longer withdrawn, it has its old rank. If it had none, it is listed now.
    """
    build = ledger.build_of(manifest)
    old = build.listing
    withdrawn = _withdrawals(ledger.house, manifest, sorted({*asked, *old.places}))
    unlisted = {*old.withdrawn, *old.held} - {*withdrawn, *old.indexes}
    waiting = dict.fromkeys(sorted(unlisted & old.held.keys()), 0)
    ledger.change(build, withdrawn=withdrawn, indexes=old.indexes | waiting, pruned=None)
    ledger.rank(build, sorted(unlisted - waiting.keys()), displace=False)
    return ledger.build_of(manifest)


def _withdrawals(
    house: WheelhouseFolder, manifest: Manifest, indexes: Sequence[str]
) -> dict[str, str]:
    checks, withdrawn = house.checks_of(manifest), {}
    for index in indexes:
        if failure := withdrawal(checks, target_of(index)):
            withdrawn[index] = f"it failed the check {failure.name}: {failure.detail}"
    return withdrawn


def withdrawn_error(
    house: WheelhouseFolder, manifest: Manifest, reasons: dict[str, str]
) -> CheckError:
    """Return the error for a file that is withdrawn. `reasons` has one for each index."""
    return CheckError(
        "withdrawn",
        f"{manifest.file} is withdrawn from {', '.join(reasons)}",
        detail="\n".join(dict.fromkeys(reasons.values())),
        hint="mend the source or the recipe. It is withdrawn until that check passes: "
        f"hipbuild verify {shlex.quote(str(house.path_of(manifest)))}",
    )
