"""What a wheelhouse offers: a row for each file and index."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from packaging.utils import canonicalize_name

from hipbuild.base.errors import InputError, suggest
from hipbuild.checks.result import Check
from hipbuild.gpu.targets.compatibility import may_run
from hipbuild.gpu.targets.target import Target
from hipbuild.wheelhouse.reader import Reader, place_of
from hipbuild.wheelhouse.results import for_target
from hipbuild.wheelhouse.status import State, states_of, target_of


@dataclass(frozen=True, kw_only=True)
class Listed:
    """A file in one index."""

    name: str
    version: str
    tag: str
    path: Path | str
    """A URL, if the wheelhouse is at one."""
    index: str
    target: str
    state: State
    reason: str | None
    """Why it is held, rolled back, withdrawn or yanked."""
    checks: tuple[Check, ...]


def projects_named(reader: Reader, names: Sequence[str]) -> list[str]:
    """Return the projects of these names, or all if there are no names. Refuse an unknown one."""
    projects = reader.names()
    for name in names:
        if canonicalize_name(name) not in projects:
            message = f"the wheelhouse {reader} has no {name}"
            raise InputError("unknown-artifact", message, hint=suggest(name, projects))
    return [*dict.fromkeys(map(canonicalize_name, names))] or projects


def overview(reader: Reader, names: Sequence[str], gpus: Sequence[Target]) -> Iterator[Listed]:
    """Yield each file in each of its indexes. `names` and `gpus`, if given, narrow that."""
    for project in projects_named(reader, names):
        builds = sorted(reader.builds(project), key=lambda build: build.created, reverse=True)
        states = states_of(builds)
        for build in builds:
            checks = reader.checks(build)
            for index in build.listing.places:
                target, obstacle = target_of(index), build.listing.obstacle(index)
                if not gpus or any(may_run(target, gpu) for gpu in gpus):
                    yield Listed(
                        name=build.name,
                        version=build.version,
                        tag=build.tag,
                        path=place_of(reader, build),
                        index=index,
                        target=str(target),
                        state=states[build.file, index],
                        reason=obstacle[1] if obstacle else None,
                        checks=tuple(for_target(checks, target)),
                    )
