"""What a wheelhouse offers: a row for each file and index."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from packaging.utils import canonicalize_name

from hipbuild.base.errors import InputError, suggest
from hipbuild.checks.result import Check
from hipbuild.gfx.compatibility import may_run
from hipbuild.gfx.target import Target
from hipbuild.wheelhouse.catalog import by_index
from hipbuild.wheelhouse.results import for_target
from hipbuild.wheelhouse.status import Listing, current_in, target_of
from hipbuild.wheelhouse.store import WheelhouseFolder

State = Literal["current", "superseded", "withdrawn", "yanked"]


@dataclass(frozen=True, kw_only=True)
class Listed:
    """A file in one index."""

    name: str
    version: str
    tag: str
    path: Path
    index: str
    target: str
    state: State
    reason: str | None
    """Why it is withdrawn or yanked."""
    checks: tuple[Check, ...]


def overview(
    house: WheelhouseFolder, names: Sequence[str], gpus: Sequence[Target]
) -> Iterator[Listed]:
    """Yield each file in each of its indexes. `names` and `gpus`, if given, narrow that."""
    projects = house.projects()
    for name in names:
        if canonicalize_name(name) not in projects:
            message = f"the wheelhouse {house.root} has no {name}"
            raise InputError("unknown-artifact", message, hint=suggest(name, projects))
    for project in dict.fromkeys(map(canonicalize_name, names)) or projects:
        builds = sorted(house.builds(project), key=lambda build: build.created, reverse=True)
        current = {
            (index, build.file)
            for index, listed in by_index(builds).items()
            for build in current_in(index, listed).values()
        }
        for build in builds:
            manifest, listing = house.manifest(project, build.file), build.listing
            checks = house.checks_of(manifest)
            for index in sorted({*listing.indexes, *listing.withdrawn}):
                target = target_of(index)
                if not gpus or any(may_run(target, gpu) for gpu in gpus):
                    yield Listed(
                        name=build.name,
                        version=build.version,
                        tag=build.tag,
                        path=house.path_of(manifest),
                        index=index,
                        target=str(target),
                        state=_state(listing, index, is_current=(index, build.file) in current),
                        reason=listing.withdrawn.get(index) or listing.yanked,
                        checks=tuple(for_target(checks, target)),
                    )


def _state(listing: Listing, index: str, *, is_current: bool) -> State:
    if index in listing.withdrawn:
        return "withdrawn"
    if listing.yanked:
        return "yanked"
    return "current" if is_current else "superseded"
