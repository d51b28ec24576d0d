"""Every toolchain that this machine has or could install, and those that `--rocm` names."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from hipbuild.base import events
from hipbuild.base.errors import HipbuildError, InputError, MissingError
from hipbuild.settings.model import Settings
from hipbuild.toolchain.candidate import Candidate, Existing, describe
from hipbuild.toolchain.debian.install import DebianToolchain
from hipbuild.toolchain.debian.pins import load_pins
from hipbuild.toolchain.discover import FoundRocm, ask_sdk, discover
from hipbuild.toolchain.layouts import core_of, holds_hip, read_toolchain
from hipbuild.toolchain.managed import managed_at, managed_toolchains, names_release


@dataclass(frozen=True, kw_only=True)
class ToolchainEntry:
    rocm: str
    hip: str
    path: Path
    origin: str
    installed: bool
    components: list[str]
    run_prefix: list[str]


def candidates_for(
    settings: Settings, scripts_dir: Path | None, *, at_least_one: bool = True
) -> list[Candidate]:
    """The machine's own come first, and the one still to download last. Only an image has none."""
    asked = settings.rocm
    if asked and not re.fullmatch(r"\d+(\.\d+)*\w*", asked):
        return [_at_path(Path(asked).absolute(), settings)]
    everything = list(_all(settings, scripts_dir))
    if not (everything or at_least_one):
        return []
    if not everything:
        raise MissingError(
            "no-fitting-toolchain",
            "the image has no ROCm",
            hint="name one that has its compiler, such as rocm/dev-ubuntu-24.04:6.4.4-complete; "
            "or name the ROCm's folder in it with --rocm",
        )
    if named := [c for c in everything if not asked or names_release(asked, c.rocm)]:
        return named
    raise MissingError(
        "no-fitting-toolchain",
        f"there is no ROCm {asked} here",
        detail="\n".join(map(describe, everything)),
        hint="give --rocm one of those, or the folder of a ROCm; or install it from AMD's pip "
        f"index: hipbuild toolchain install {asked} --index URL",
    )


def component_names() -> list[str]:
    return list(load_pins().components)


def list_toolchains(settings: Settings, scripts_dir: Path | None) -> list[ToolchainEntry]:
    entries = []
    for candidate in _all(settings, scripts_dir):
        installed = candidate.state != "absent"
        components = [
            name
            for name in load_pins().components
            if installed and not (candidate.lacks([name]) or candidate.download_size([name]))
        ]
        try:
            run_prefix = candidate.provide(()).run_prefix() if installed else []
        except HipbuildError as error:
            events.warn(f"{error.message}; {error.hint}")
            run_prefix = []
        entries.append(
            ToolchainEntry(
                rocm=str(candidate.rocm),
                hip=str(candidate.hip),
                path=candidate.home,
                origin=candidate.origin,
                installed=installed,
                components=components,
                run_prefix=run_prefix,
            )
        )
    return entries


def _all(settings: Settings, scripts_dir: Path | None) -> Iterator[Candidate]:
    managed = managed_toolchains(settings)
    homes = {candidate.home.resolve() for candidate in managed}
    found = []
    for sighting in discover(scripts_dir):
        if homes.isdisjoint(sighting.root.resolve().parents):
            try:
                found.append(_from_sighting(sighting, settings))
            except MissingError as error:
                events.note(f"passed over: {error.message}")
    yield from found
    yield from managed
    if settings.image_identity:  # The point of an image is its own ROCm.
        return
    try:
        default = DebianToolchain.default(settings)
    except HipbuildError:
        if found or managed:  # Its damaged record has been warned of.
            return
        raise
    if default.home.resolve() not in homes:
        yield default


def _from_sighting(sighting: FoundRocm, settings: Settings) -> Candidate:
    # A managed toolchain is known by its record, so that a half-installed one is never used.
    if managed := managed_at(sighting.root.parent, settings):
        return managed
    toolchain = read_toolchain(sighting.root, rocm=sighting.rocm, ambient=sighting.ambient)
    return Existing(toolchain, sighting.found_by, sighting.root, settings.memo)


def _at_path(path: Path, settings: Settings) -> Candidate:
    if not path.is_dir():
        raise InputError(
            "bad-rocm",
            f"--rocm {settings.rocm}: there is no such folder",
            hint="give the folder of a ROCm, or a version from `hipbuild toolchain list`",
        )
    if managed := managed_at(path, settings):
        return managed
    if (program := path / "bin/rocm-sdk").is_file() and (sdk := ask_sdk(program)):
        return _from_sighting(sdk, settings)
    roots = (core_of(path), path / "usr")
    return _from_sighting(FoundRocm(next(filter(holds_hip, roots), path), "--rocm"), settings)
