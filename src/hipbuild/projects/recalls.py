"""`use --check`: has the wheelhouse recalled a build that a project pins?"""

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from packaging.utils import canonicalize_name

from hipbuild.base.errors import InputError, MissingError
from hipbuild.gfx.compatibility import may_run
from hipbuild.gfx.parse import parse_targets
from hipbuild.gfx.target import Target
from hipbuild.projects.lock import ProjectUv
from hipbuild.projects.pins import Pin, pins_in, texts_of
from hipbuild.projects.pyproject import Pyproject
from hipbuild.projects.use import file_or_folder
from hipbuild.settings.forms import folder_or_url
from hipbuild.settings.model import Settings
from hipbuild.wheelhouse.reader import Reader, open_reader
from hipbuild.wheelhouse.status import INDEX_FOLDER, Listing, State, target_of
from hipbuild.wheelhouse.store import WheelhouseFolder

_OWN_LABEL = re.compile(r"\+rocm(\..*)?\.h[0-9a-f]{8}$")
_INDEX_URL = re.compile(rf"""([^\s"'=]+)/{INDEX_FOLDER}/[\w-]+/simple\b""")


@dataclass(frozen=True, kw_only=True)
class PinnedBuild:
    """A version that a project pins, and what the wheelhouse says of it."""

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


def project_files(path: Path, settings: Settings) -> list[Path]:
    """Return the file with a project's requirements, and its lock if it has one."""
    path = file_or_folder(path)
    if path.is_dir() or path.suffix == ".py":
        project = Pyproject.read(path)
        lock = ProjectUv.of(project, settings).lock_file
        return list(filter(os.path.isfile, [project.file, lock]))
    return [path]


def check_project(
    files: Sequence[Path], settings: Settings, names: Sequence[str] = (), more: Sequence[Pin] = ()
) -> list[PinnedBuild]:
    """Hold the pins in a project's `files`, and `more`, against its wheelhouses."""
    pins = [*(pin for file in files for pin in pins_in(file)), *more]
    for name in names:
        if canonicalize_name(name) not in {pin.name for pin in pins}:
            hint = "leave the name out, to check all that it pins"
            raise InputError("bad-usage", f"the project pins no {name}", hint=hint)
    wanted: set[str] = set(map(canonicalize_name, names))
    pins = [pin for pin in pins if not wanted or pin.name in wanted]
    # A file says more than its version does.
    files_named = {(pin.name, pin.version) for pin in pins if pin.file}
    pins = [pin for pin in pins if pin.file or (pin.name, pin.version) not in files_named]
    readers, gpus = _readers_for(files, settings), parse_targets(settings.arch)
    own = next((pin for pin in pins if _OWN_LABEL.search(pin.version)), None)
    if own and not readers:
        raise MissingError(
            "bad-wheelhouse",
            f"the project pins {own}, and there is no wheelhouse in {settings.wheelhouse} to ask",
            hint="name the one that it came from with --wheelhouse, or in hipbuild.toml",
        )
    known = [(reader, set(reader.names())) for reader in readers]
    found: dict[tuple[str, str], PinnedBuild] = {}
    for pin in dict.fromkeys(pins):
        asked = [reader for reader, projects in known if pin.name in projects]
        for verdict in _verdicts(pin, asked, gpus):
            if verdict.is_recalled or (pin.name, pin.version) not in found:
                found[pin.name, pin.version] = verdict
    return [found[key] for key in sorted(found)]


def _readers_for(files: Sequence[Path], settings: Settings) -> list[Reader]:
    """Return the wheelhouse that was asked for, or else those that the project is known to use."""
    configured = settings.wheelhouse
    if configured != settings.project_dir / "wheels":
        places = [configured]
    else:
        named = (_INDEX_URL.findall(text) for file in files[:1] for text in texts_of(file))
        places = [folder_or_url(url, files[0].parent) for urls in named for url in urls]
        if WheelhouseFolder.open(configured).exists:
            places.append(configured)
    for place in places:
        if isinstance(place, Path):
            WheelhouseFolder.open(place).check_exists()
    return [open_reader(place, settings) for place in dict.fromkeys(places)]


def _verdicts(pin: Pin, readers: Sequence[Reader], gpus: Sequence[Target]) -> Iterator[PinnedBuild]:
    builds = [build for each in readers for build in each.builds(pin.name) if pin.admits(build)]
    listings = [build.listing for build in builds]
    if pin.file and not builds:
        remembered = (reader.listing(pin.file) for reader in readers)
        pruned = [each for each in remembered if each.pruned]
        listings = [each for each in pruned if pin.is_copy or each.yanked or each.withdrawn]
    verdicts = [_verdict(pin, listing, gpus) for listing in listings]
    sound = [verdict for verdict in verdicts if not verdict.is_recalled]
    # With no label, a pin leaves the installer the choice among the builds of its release.
    yield from sound if sound and not (pin.file or "+" in pin.version) else verdicts
    if not verdicts and _OWN_LABEL.search(pin.version) and (pin.file or not pin.is_copy):
        reason = "the wheelhouse does not have it; it was pruned, or is from another one"
        yield PinnedBuild(name=pin.name, version=pin.version, state="gone", reason=reason)


def _verdict(pin: Pin, listing: Listing, gpus: Sequence[Target]) -> PinnedBuild:
    meant = [i for i in listing.places if not gpus or any(may_run(target_of(i), g) for g in gpus)]
    withdrawn = [index for index in meant if index in listing.withdrawn]
    name, version = pin.name, pin.version
    if listing.yanked:
        return PinnedBuild(name=name, version=version, state="yanked", reason=listing.yanked)
    for index in (*withdrawn, *meant):
        if obstacle := listing.obstacle(index):
            return PinnedBuild(name=name, version=version, state=obstacle[0], reason=obstacle[1])
    return PinnedBuild(name=name, version=version, state="sound")
