"""List the toolchains that are installed or can be installed, and filter them by `--rocm`."""

import re
from dataclasses import dataclass
from pathlib import Path

from hipbuild.base import events
from hipbuild.base.errors import HipbuildError, InputError, MissingError
from hipbuild.base.settings.model import Settings
from hipbuild.rocm.toolchain.candidate import Candidate, ExistingToolchain
from hipbuild.rocm.toolchain.debian.install import DebianToolchain
from hipbuild.rocm.toolchain.debian.pins import load_pins
from hipbuild.rocm.toolchain.discover import FoundRocm, ask_sdk, discover
from hipbuild.rocm.toolchain.layouts import contains_hip, core_of, read_toolchain
from hipbuild.rocm.toolchain.managed import managed_at, managed_toolchains, matches_release


@dataclass(frozen=True, kw_only=True)
class ToolchainEntry:
    """One row of `hipbuild toolchain list`."""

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
    """Return the toolchains that match the `rocm` setting, those that need a download last.

    Raise if none matches. With `at_least_one` false, a machine without any toolchain gives an empty
    list instead. `scripts_dir` is a Python's bin directory, searched for AMD's pip SDK.
    """
    requested = settings.rocm
    if requested and not re.fullmatch(r"\d+(\.\d+)*\w*", requested):
        return [_at_path(Path(requested).absolute(), settings)]
    everything = _all_candidates(settings, scripts_dir)
    if not (everything or at_least_one):
        return []
    if not everything:
        raise MissingError(
            "no-fitting-toolchain",
            "the image has no ROCm",
            hint="use an image with a ROCm compiler, such as rocm/dev-ubuntu-24.04:6.4.4-complete; "
            "or specify the ROCm directory in the image with --rocm",
        )
    if matching := [c for c in everything if not requested or matches_release(requested, c.rocm)]:
        return matching
    raise MissingError(
        "no-fitting-toolchain",
        f"ROCm {requested} was not found",
        detail="\n".join(map(str, everything)),
        hint="pass a listed version or a ROCm directory to --rocm; or install it from AMD's pip "
        f"index: hipbuild toolchain install {requested} --index URL",
    )


def component_names() -> list[str]:
    """Return the names of the components that the managed ROCm offers."""
    return list(load_pins().components)


def list_toolchains(settings: Settings, scripts_dir: Path | None) -> list[ToolchainEntry]:
    """Describe every ROCm that is installed or can be installed."""
    return [_entry_for(candidate) for candidate in _all_candidates(settings, scripts_dir)]


def _entry_for(candidate: Candidate) -> ToolchainEntry:
    installed = candidate.state != "absent"
    names = component_names() if installed else []
    try:
        run_prefix = candidate.provide(()).run_prefix() if installed else []
    except HipbuildError as error:
        events.warn(f"{error.message}; {error.hint}")
        run_prefix = []
    return ToolchainEntry(
        rocm=str(candidate.rocm),
        hip=str(candidate.hip),
        path=candidate.home,
        origin=candidate.origin,
        installed=installed,
        components=[
            n
            for n in names
            if not (candidate.unavailable_components([n]) or candidate.download_size([n]))
        ],
        run_prefix=run_prefix,
    )


def _all_candidates(settings: Settings, scripts_dir: Path | None) -> list[Candidate]:
    managed = managed_toolchains(settings)
    homes = {candidate.home.resolve() for candidate in managed}
    found = []
    for location in discover(scripts_dir):
        if homes.isdisjoint(location.root.resolve().parents):
            try:
                found.append(_candidate_at(location, settings))
            except MissingError as error:
                events.note(f"skipping a toolchain: {error.message}")
    found += managed
    if settings.image_identity:  # A build in an image should use the image's ROCm.
        return found
    try:
        default = DebianToolchain.default(settings)
    except HipbuildError:
        if found:  # There has already been a warning about its damaged record.
            return found
        raise
    return found if default.home.resolve() in homes else [*found, default]


def _candidate_at(location: FoundRocm, settings: Settings) -> Candidate:
    # Open a managed toolchain through its record, so that a partial installation is never used.
    if managed := managed_at(location.root.parent, settings):
        return managed
    toolchain = read_toolchain(location.root, rocm=location.rocm, ambient=location.ambient)
    return ExistingToolchain(toolchain, location.found_by, location.root, settings.value_cache)


def _at_path(path: Path, settings: Settings) -> Candidate:
    if not path.is_dir():
        raise InputError(
            "bad-rocm",
            f"--rocm {settings.rocm}: no such directory",
            hint="specify a ROCm directory, or a version from `hipbuild toolchain list`",
        )
    if managed := managed_at(path, settings):
        return managed
    program = path / "bin/rocm-sdk"
    sdk = ask_sdk(program) if program.is_file() else None
    root = next(filter(contains_hip, (core_of(path), path / "usr")), path)
    return _candidate_at(sdk or FoundRocm(root, "--rocm"), settings)
