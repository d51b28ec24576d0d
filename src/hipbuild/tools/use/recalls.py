"""`use --check`: find the pinned builds that the wheelhouse has yanked, withdrawn or pruned."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from packaging.utils import canonicalize_name

from hipbuild.base.errors import InputError, MissingError
from hipbuild.base.network.indexes import session_factory
from hipbuild.base.settings.forms import folder_or_url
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
from hipbuild.wheelhouse.store import WheelhouseFolder


@dataclass(frozen=True, kw_only=True)
class PinnedBuild:
    """A version that a project pins, and its state in the wheelhouse."""

    name: str
    version: str
    state: State | Literal["sound", "gone"]
    reason: str | None = None

    def __str__(self) -> str:
        pin = f"{self.name} {self.version}"
        if self.state in ("withdrawn", "yanked"):
            return f"{pin} is {self.state}: {self.reason}"
        return f"{pin}: {self.reason}" if self.reason else f"{pin} is not recalled"

    @property
    def is_recalled(self) -> bool:
        """Whether the project should move away from it."""
        return self.state in ("withdrawn", "yanked", "gone")


def project_files(path: Path) -> list[Path]:
    """Return the files that decide what a project installs: its requirements and their lock."""
    path = find_project(path)
    if path.is_dir() or path.suffix == ".py":
        project = Pyproject.read(path)
        # Without uv's lock, one of the others is usually what gets installed.
        locks = [ProjectUv.of(project).lock_file, path / "pylock.toml", path / "requirements.txt"]
        path = project.file
    else:
        locks = [path.with_suffix(".txt")] if path.suffix == ".in" else []
    return [path, *[lock for lock in locks if lock.is_file()][:1]]


def is_own(pin: Pin) -> bool:
    """Return whether a pin has the local version of a wheel that hipbuild built."""
    return bool(re.search(f"{OWN_LABEL}$", pin.version))


def pins_of(files: Sequence[Path], names: Sequence[str] = ()) -> list[Pin]:
    """Return the pins in a project's files. If `names` are given, return only theirs."""
    pins = [pin for file in files for pin in read_pinned(file).pins]
    wanted: set[str] = set(map(canonicalize_name, names))
    if unknown := sorted(wanted - {pin.name for pin in pins}):
        hint = "leave the name out, to check all that it pins"
        raise InputError("bad-usage", f"the project pins no {unknown[0]}", hint=hint)
    return [pin for pin in pins if not wanted or pin.name in wanted]


def check_pins(pins: Sequence[Pin], files: Sequence[Path], settings: Settings) -> list[PinnedBuild]:
    """Look up each pin in the configured wheelhouse, or else in those that `files` refer to."""
    indexes = [
        (folder_or_url(parts[0], file.parent), parts[1])
        for file in files
        for parts in filter(None, map(split_index_url, read_pinned(file).index_urls))
    ]
    readers = _readers_for([place for place, _ in indexes], settings)
    known = [(reader, set(reader.projects())) for reader in readers]
    gpus = parse_targets(settings.arch) or [target_of(index) for _, index in indexes]
    # A file name is more precise than a version.
    files_named = {(pin.name, pin.version) for pin in pins if pin.file}
    found: dict[tuple[str, str], PinnedBuild] = {}
    for pin in dict.fromkeys(pins):
        if pin.file or (pin.name, pin.version) not in files_named:
            asked = [reader for reader, projects in known if pin.name in projects]
            for verdict in _verdicts(pin, asked, gpus):
                if verdict.is_recalled or (pin.name, pin.version) not in found:
                    found[pin.name, pin.version] = verdict
    return [found[key] for key in sorted(found)]


def _readers_for(named: Sequence[Path | str], settings: Settings) -> list[Reader]:
    configured = settings.wheelhouse
    if configured != settings.project_dir / "wheels":
        places = [configured]
    else:
        places = [*named, configured] if WheelhouseFolder.open(configured).exists else [*named]
    if not places:
        raise MissingError(
            "bad-wheelhouse",
            f"there is no wheelhouse to check against: {configured} does not exist",
            hint="specify the one that the wheels came from with --wheelhouse, or in hipbuild.toml",
        )
    for place in places:
        if isinstance(place, Path):
            WheelhouseFolder.open(place).check_exists()
    return [open_reader(place, session_factory(settings)) for place in dict.fromkeys(places)]


def _verdicts(pin: Pin, readers: Sequence[Reader], gpus: Sequence[Target]) -> list[PinnedBuild]:
    """Return a verdict for each build that a pin may mean, if it is for a wheelhouse's build."""
    builds = [build for each in readers for build in each.builds_of(pin.name) if pin.admits(build)]
    if not builds:
        return _verdicts_on_absent(pin, readers, gpus)
    if pin.file or "+" in pin.version:
        return [_verdict(pin, build.listing, gpus) for build in builds]
    # Without a local version, the installer chooses among the release's builds for the GPU.
    verdicts = [_verdict(pin, b.listing, gpus) for b in builds if _meant(b.listing, gpus)]
    return [verdict for verdict in verdicts if not verdict.is_recalled] or verdicts


def _verdicts_on_absent(
    pin: Pin, readers: Sequence[Reader], gpus: Sequence[Target]
) -> list[PinnedBuild]:
    remembered = [reader.listing_of(pin.file) for reader in readers] if pin.file else []
    verdicts = [_verdict(pin, listing, gpus) for listing in remembered if listing.pruned]
    if verdicts and (pin.is_copy or any(verdict.is_recalled for verdict in verdicts)):
        return verdicts
    is_only_installed = pin.is_copy and not pin.file  # Only a file name would tell us more.
    if verdicts or (is_own(pin) and not is_only_installed):
        reason = "the wheelhouse does not have it; it was pruned, or is from another one"
        return [PinnedBuild(name=pin.name, version=pin.version, state="gone", reason=reason)]
    return []


def _meant(listing: Listing, gpus: Sequence[Target]) -> list[str]:
    """Return a file's indexes that are for these GPUs, or all if none is known."""
    return [i for i in listing.places if not gpus or any(may_run(target_of(i), g) for g in gpus)]


def _verdict(pin: Pin, listing: Listing, gpus: Sequence[Target]) -> PinnedBuild:
    meant = _meant(listing, gpus) or listing.places
    withdrawn = [index for index in meant if index in listing.withdrawn]
    name, version = pin.name, pin.version
    if listing.yanked:
        return PinnedBuild(name=name, version=version, state="yanked", reason=listing.yanked)
    for index in (*withdrawn, *meant):
        if obstacle := listing.obstacle(index):
            return PinnedBuild(name=name, version=version, state=obstacle[0], reason=obstacle[1])
    return PinnedBuild(name=name, version=version, state="sound")
