"""`use --check`: find the builds that a project pins but the wheelhouse has recalled or deleted."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Literal

from packaging.utils import canonicalize_name

from hipbuild.base.errors import InputError, MissingError
from hipbuild.base.network.indexes import session_factory
from hipbuild.base.settings.forms import directory_or_url
from hipbuild.base.settings.model import Settings
from hipbuild.gpu.targets.compatibility import may_run
from hipbuild.gpu.targets.parse import parse_targets
from hipbuild.gpu.targets.target import Target
from hipbuild.tools.use.choice.wheels import OWN_LABEL, split_index_url
from hipbuild.tools.use.pins import Pin, find_project, read_pinned
from hipbuild.tools.use.uv.pyproject import Pyproject
from hipbuild.tools.use.uv.runner import ProjectUv
from hipbuild.wheelhouse.reader import Reader, open_reader
from hipbuild.wheelhouse.status import Listing, State, target_of
from hipbuild.wheelhouse.store import LocalWheelhouse


@dataclass(frozen=True, kw_only=True)
class PinnedBuild:
    """A package version that a project pins, and whether the wheelhouse still provides it."""

    name: str
    version: str
    state: State | Literal["sound", "gone"]
    reason: str | None = None

    def __str__(self) -> str:
        pin = f"{self.name} {self.version}"
        if self.state in ("withdrawn", "yanked"):
            return f"{pin} is {self.state}: {self.reason}"
        return f"{pin}: {self.reason}" if self.reason else f"{pin} is not yanked or withdrawn"

    @property
    def is_recalled(self) -> bool:
        """Whether the build was yanked, was withdrawn from its index, or is missing."""
        return self.state in ("withdrawn", "yanked", "gone")


def project_files(path: Path) -> list[Path]:
    """Return the files that determine what a project installs: its requirements and lock file."""
    path = find_project(path)
    if path.is_dir() or path.suffix == ".py":
        project = Pyproject.read(path)
        # Without uv.lock, a project is usually installed from pylock.toml or requirements.txt.
        locks = [ProjectUv.of(project).lock_file, path / "pylock.toml", path / "requirements.txt"]
        path = project.file
    else:
        locks = [path.with_suffix(".txt")] if path.suffix == ".in" else []
    return [path, *[lock for lock in locks if lock.is_file()][:1]]


def is_built_by_hipbuild(pin: Pin) -> bool:
    """Return whether a pinned version has hipbuild's suffix, as in `1.0+rocm7.2.h0123abcd`."""
    return bool(re.search(f"{OWN_LABEL}$", pin.version))


def pins_of(files: Sequence[Path], names: Sequence[str] = ()) -> list[Pin]:
    """Return the pins in a project's files, limited to the packages in `names` if any are given."""
    pins = [pin for file in files for pin in read_pinned(file).pins]
    wanted: set[str] = set(map(canonicalize_name, names))
    if unknown := sorted(wanted - {pin.name for pin in pins}):
        hint = "omit the name to check all pinned packages"
        raise InputError("bad-usage", f"the project does not pin {unknown[0]}", hint=hint)
    return [pin for pin in pins if not wanted or pin.name in wanted]


def check_pins(pins: Sequence[Pin], files: Sequence[Path], settings: Settings) -> list[PinnedBuild]:
    """Return the wheelhouse's status for each pin. Pins of unrelated packages are omitted.

    If no wheelhouse is configured, use ./wheels and the wheelhouses whose index URLs appear in the
    project's `files`.
    """
    indexes = [
        (directory_or_url(parts[0], file.parent), parts[1])
        for file in files
        for parts in filter(None, map(split_index_url, read_pinned(file).index_urls))
    ]
    readers = _readers_for([location for location, _ in indexes], settings)
    projects_by_reader = [(reader, set(reader.projects())) for reader in readers]
    gpus = parse_targets(settings.arch) or [target_of(index) for _, index in indexes]
    # A file name is more precise than a version.
    pinned_by_file = {(pin.name, pin.version) for pin in pins if pin.file}
    by_version: dict[tuple[str, str], PinnedBuild] = {}
    for pin in dict.fromkeys(pins):
        if pin.file or (pin.name, pin.version) not in pinned_by_file:
            candidates = [reader for reader, projects in projects_by_reader if pin.name in projects]
            for result in _states_of(pin, candidates, gpus):
                if result.is_recalled or (pin.name, pin.version) not in by_version:
                    by_version[pin.name, pin.version] = result
    return [by_version[key] for key in sorted(by_version)]


def _readers_for(referenced: Sequence[Path | str], settings: Settings) -> list[Reader]:
    configured = settings.wheelhouse
    if configured != settings.project_dir / "wheels":
        locations = [configured]
    else:
        locations = (
            [*referenced, configured] if LocalWheelhouse.open(configured).exists else [*referenced]
        )
    if not locations:
        raise MissingError(
            "bad-wheelhouse",
            f"there is no wheelhouse to check against: {configured} does not exist",
            hint="specify the project's wheelhouse with --wheelhouse, or in hipbuild.toml",
        )
    for location in locations:
        if isinstance(location, Path):
            LocalWheelhouse.open(location).check_exists()
    return [
        open_reader(location, session_factory(settings)) for location in dict.fromkeys(locations)
    ]


def _states_of(pin: Pin, readers: Sequence[Reader], gpus: Sequence[Target]) -> list[PinnedBuild]:
    """Return the status of each wheelhouse build that matches a pin.

    The list is empty for a package that does not come from a wheelhouse.
    """
    builds = [
        build for reader in readers for build in reader.builds_of(pin.name) if pin.admits(build)
    ]
    if not builds:
        return _states_of_missing(pin, readers, gpus)
    if pin.file or "+" in pin.version:
        return [_state_in(pin, build.listing, gpus) for build in builds]
    # Without a local version, the installer chooses among the release's builds for the GPU.
    results = [
        _state_in(pin, build.listing, gpus) for build in builds if _indexes_for(build.listing, gpus)
    ]
    return [result for result in results if not result.is_recalled] or results


def _states_of_missing(
    pin: Pin, readers: Sequence[Reader], gpus: Sequence[Target]
) -> list[PinnedBuild]:
    """Return the status of a pin that matches no build in the wheelhouses.

    A build that was pruned is still usable if the project has its own copy of the wheel and the
    build was not recalled. The list is empty if nothing links the pin to a wheelhouse.
    """
    listings = [reader.listing_of(pin.file) for reader in readers] if pin.file else []
    results = [_state_in(pin, listing, gpus) for listing in listings if listing.pruned]
    if results and (pin.is_copy or any(result.is_recalled for result in results)):
        return results
    # An installed package has no file name, which is needed to look up a pruned build.
    is_only_installed = pin.is_copy and not pin.file
    if results or (is_built_by_hipbuild(pin) and not is_only_installed):
        reason = "not found in the wheelhouse; it was pruned, or came from another wheelhouse"
        return [PinnedBuild(name=pin.name, version=pin.version, state="gone", reason=reason)]
    return []


def _indexes_for(listing: Listing, gpus: Sequence[Target]) -> list[str]:
    """Return the indexes that a file was published to, limited to those for `gpus` if given."""
    return [i for i in listing.places if not gpus or any(may_run(target_of(i), g) for g in gpus)]


def _state_in(pin: Pin, listing: Listing, gpus: Sequence[Target]) -> PinnedBuild:
    indexes = _indexes_for(listing, gpus) or listing.places
    withdrawn = [index for index in indexes if index in listing.withdrawn]
    with_state = partial(PinnedBuild, name=pin.name, version=pin.version)
    if listing.yanked:
        return with_state(state="yanked", reason=listing.yanked)
    for index in (*withdrawn, *indexes):
        if obstacle := listing.obstacle(index):
            return with_state(state=obstacle[0], reason=obstacle[1])
    return with_state(state="sound")
