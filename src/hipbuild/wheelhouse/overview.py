"""What a wheelhouse offers: a row for each file and index."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from packaging.utils import canonicalize_name

from hipbuild.checks import Check
from hipbuild.errors import InputError, suggest
from hipbuild.gfx import Target, may_run
from hipbuild.wheelhouse.results import for_target
from hipbuild.wheelhouse.standing import Build, current_beside, target_of
from hipbuild.wheelhouse.store import Wheelhouse

State = Literal["current", "superseded", "withdrawn"]


@dataclass(frozen=True, kw_only=True)
class Listed:
    name: str
    version: str
    tag: str
    path: Path
    index: str
    target: str
    state: State
    checks: tuple[Check, ...]


def overview(house: Wheelhouse, names: Sequence[str], gpus: Sequence[Target]) -> Iterator[Listed]:
    projects = house.projects()
    for name in names:
        if canonicalize_name(name) not in projects:
            raise InputError(
                "unknown-artifact",
                f"the wheelhouse {house.root} has no {name}",
                hint=suggest(name, projects),
            )
    for project in dict.fromkeys(map(canonicalize_name, names)) or projects:
        builds = house.builds(project)
        for build in builds:
            manifest, checks = build.manifest, house.checks_of(build.manifest)
            for index in sorted({*build.listing.indexes, *build.listing.withdrawn}):
                target = target_of(index)
                if not gpus or any(may_run(target, gpu) for gpu in gpus):
                    yield Listed(
                        name=manifest.name,
                        version=manifest.version,
                        tag=manifest.tag,
                        path=house.path_of(manifest),
                        index=index,
                        target=str(target),
                        state=_state(build, index, builds),
                        checks=tuple(for_target(checks, target)),
                    )


def _state(build: Build, index: str, builds: Sequence[Build]) -> State:
    if index in build.listing.withdrawn:
        return "withdrawn"
    return "current" if current_beside(build.manifest, index, builds) == build else "superseded"
