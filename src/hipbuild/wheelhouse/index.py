"""List files in the per-target indexes, and keep the pages in step with the records."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from hipbuild import events, files
from hipbuild.documents import encode_record
from hipbuild.errors import InputError, suggest
from hipbuild.gfx import Target
from hipbuild.wheelhouse import pages
from hipbuild.wheelhouse.manifest import Manifest
from hipbuild.wheelhouse.standing import ANY_ROCM, Build, current_beside, index_for, rank
from hipbuild.wheelhouse.store import Wheelhouse


def offer(house: Wheelhouse, manifest: Manifest, targets: Sequence[Target]) -> list[Path]:
    """List a file for `targets`, as current unless it is a variant. Return the indexes' folders."""
    indexes = [index_for(manifest.rocm, target) for target in targets]
    for index, reason in _list(house, manifest, indexes, displace=False).items():
        events.warn(
            f"this build is not the current one in {index}, because {reason}. An exact pin "
            f"installs it; to make it current: hipbuild index promote {manifest.file}"
        )
    return [house.root / index / "simple" for index in indexes]


def promote(house: Wheelhouse, file_name: str, *, dry_run: bool) -> list[str]:
    """Make a file current in every index that lists it, and return those."""
    builds = {b.manifest.file: b for name in house.projects() for b in house.builds(name)}
    if not (build := builds.get(file_name)):
        raise InputError(
            "unknown-artifact",
            f"the wheelhouse {house.root} has no {file_name}",
            hint=suggest(file_name, builds),
        )
    indexes = list(build.listing.indexes)
    if not dry_run:
        _list(house, build.manifest, indexes, displace=True)
    return indexes


def _list(
    house: Wheelhouse, manifest: Manifest, indexes: list[str], *, displace: bool
) -> dict[str, str]:
    """Return the indexes in which the file is not current, each with the reason."""

    def pending() -> tuple[dict[Path, bytes], dict[str, str]]:
        builds = house.builds(manifest.name)
        listing, refusals = rank(manifest, indexes, builds, displace=displace)
        builds = [Build(manifest, listing), *(b for b in builds if b.manifest != manifest)]
        wanted = {house.listing_path(manifest): encode_record(listing)}
        wanted |= _pages(house, builds, indexes)
        return {path: new for path, new in wanted.items() if not _holds(path, new)}, refusals

    changes, refusals = pending()
    if changes:  # With nothing to change there is nothing to lock: a read-only wheelhouse serves.
        with files.locked(house.root / ".lock", f"the wheelhouse {house.root}"):
            changes, refusals = pending()
            for path, content in changes.items():
                files.write_atomically(path, content)
    return refusals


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


def _rows(builds: list[Build], indexes: set[str]) -> Iterator[tuple[Manifest, Manifest]]:
    for build in builds:
        for index in indexes & build.listing.indexes.keys():
            current = current_beside(build.manifest, index, builds) or build
            yield build.manifest, current.manifest


def _projects_in(simple: Path) -> set[str]:
    return {page.parent.name for page in simple.glob("*/index.html")}


def _holds(path: Path, content: bytes) -> bool:
    return path.exists() and path.read_bytes() == content
