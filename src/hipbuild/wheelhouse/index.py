"""List files in the per-target indexes, and keep the pages in step with the records."""

import shlex
from collections.abc import Iterator, Sequence
from pathlib import Path

from hipbuild import events, files
from hipbuild.documents import encode_record
from hipbuild.errors import CheckError, InputError, suggest
from hipbuild.gfx import Target
from hipbuild.wheelhouse import pages
from hipbuild.wheelhouse.manifest import Manifest
from hipbuild.wheelhouse.results import withdrawal
from hipbuild.wheelhouse.standing import (
    ANY_ROCM,
    Build,
    Listing,
    current_beside,
    index_for,
    rank,
    target_of,
)
from hipbuild.wheelhouse.store import Wheelhouse


def offer(house: Wheelhouse, manifest: Manifest, targets: Sequence[Target]) -> list[Path]:
    """List a file for `targets`, as current unless it is a variant. Return the indexes' folders.

    It is not listed where a check has withdrawn it.
    """
    indexes = [index_for(manifest.rocm, target) for target in targets]
    listing, refusals = _list(house, manifest, indexes, displace=False)
    for index, reason in refusals.items():
        events.warn(
            f"this build is not the current one in {index}, because {reason}. An exact pin "
            f"or its path installs it; to make it current: hipbuild index promote {manifest.file}"
        )
    offered = [index for index in indexes if index not in listing.withdrawn]
    return [house.root / index / "simple" for index in offered if manifest.kind == "wheel"]


def apply_results(house: Wheelhouse, manifest: Manifest) -> dict[str, str]:
    """Withdraw a file, or offer it again, as its records say. Return where it is withdrawn."""
    return _list(house, manifest, [], displace=False)[0].withdrawn


def promote(house: Wheelhouse, file_name: str, *, dry_run: bool) -> list[str]:
    """Make a file current in every index that lists it, and return those."""
    builds = {b.manifest.file: b for name in house.projects() for b in house.builds(name)}
    if not (build := builds.get(file_name)):
        raise InputError(
            "unknown-artifact",
            f"the wheelhouse {house.root} has no {file_name}",
            hint=suggest(file_name, builds),
        )
    indexes = [index for index in build.listing.indexes if index not in build.listing.withdrawn]
    if build.listing.withdrawn and not indexes:
        raise withdrawn_error(house, build.manifest, build.listing.withdrawn)
    if not dry_run:
        _list(house, build.manifest, indexes, displace=True)
    return indexes


def withdrawn_error(house: Wheelhouse, manifest: Manifest, reasons: dict[str, str]) -> CheckError:
    return CheckError(
        "withdrawn",
        f"{manifest.file} is withdrawn from {', '.join(reasons)}",
        detail="\n".join(dict.fromkeys(reasons.values())),
        hint="mend the source or the recipe. It is offered again once that check passes: "
        f"hipbuild verify {shlex.quote(str(house.path_of(manifest)))}",
    )


def _list(
    house: Wheelhouse, manifest: Manifest, asked: list[str], *, displace: bool
) -> tuple[Listing, dict[str, str]]:
    """Return the file's listing, and the indexes in which it is not current, with the reason."""

    def pending() -> tuple[dict[Path, bytes], tuple[Listing, dict[str, str]]]:
        builds = house.builds(manifest.name)
        others = [build for build in builds if build.manifest != manifest]
        old = next((build.listing for build in builds if build.manifest == manifest), Listing())
        withdrawn = dict(_withdrawals(house, manifest, {*asked, *old.indexes, *old.withdrawn}))
        indexes = [i for i in dict.fromkeys([*asked, *old.withdrawn]) if i not in withdrawn]
        # One that is offered again takes its old rank, if it had one.
        to_rank = [index for index in indexes if index in asked or index not in old.indexes]
        own = Build(manifest, Listing(indexes=old.indexes, withdrawn=withdrawn))
        listing, refusals = rank(own, to_rank, others, displace=displace)
        paged = list(listing.indexes) if manifest.kind == "wheel" else []
        wanted = dict(_pages(house, [Build(manifest, listing), *others], paged))
        wanted = {house.listing_path(manifest): encode_record(listing), **wanted}
        return {p: new for p, new in wanted.items() if not _holds(p, new)}, (listing, refusals)

    changes, outcome = pending()
    if changes:  # With nothing to change there is nothing to lock: a read-only wheelhouse serves.
        with files.locked(house.root / ".lock", f"the wheelhouse {house.root}"):
            changes, outcome = pending()
            for path, content in changes.items():
                files.write_atomically(path, content)
    return outcome


def _withdrawals(
    house: Wheelhouse, manifest: Manifest, indexes: set[str]
) -> Iterator[tuple[str, str]]:
    checks = house.checks_of(manifest)
    for index in sorted(indexes):
        if failure := withdrawal(checks, target_of(index)):
            yield index, f"it failed the check {failure.name}: {failure.detail}"


def _pages(
    house: Wheelhouse, builds: list[Build], indexes: list[str]
) -> Iterator[tuple[Path, bytes]]:
    """A wheel without device code is in every index of its target, present or later."""
    name = builds[0].manifest.name
    for index in indexes:
        target = index.partition("/")[2]
        shared = f"{ANY_ROCM}/{target}"
        others = house.root.glob(f"rocm*/{target}") if index == shared else ()
        names = {name} | _projects_in(house.root / shared / "simple")
        for shown_in in (index, *(str(path.relative_to(house.root)) for path in others)):
            simple = house.root / shown_in / "simple"
            for project in sorted(names):
                rows = _rows(
                    builds if project == name else house.builds(project), {shown_in, shared}
                )
                yield simple / project / "index.html", pages.files_page(project, rows)
            yield simple / "index.html", pages.projects_page(names | _projects_in(simple))


def _rows(builds: list[Build], indexes: set[str]) -> Iterator[tuple[Manifest, str | None]]:
    for build in builds:
        for index in (
            indexes & build.listing.indexes.keys() if build.manifest.kind == "wheel" else ()
        ):
            current = current_beside(build.manifest, index, builds) or build
            superseded = current != build and f"the current build is {current.manifest.version}"
            yield build.manifest, build.listing.withdrawn.get(index) or superseded or None


def _projects_in(simple: Path) -> set[str]:
    return {page.parent.name for page in simple.glob("*/index.html")}


def _holds(path: Path, content: bytes) -> bool:
    return path.exists() and path.read_bytes() == content
