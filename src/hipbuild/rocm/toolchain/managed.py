"""Managed toolchains: those that hipbuild installs, for one user or in a shared directory."""

import os
from collections.abc import Sequence
from pathlib import Path

from packaging.version import InvalidVersion, Version

from hipbuild.base import events, files
from hipbuild.base.errors import HipbuildError, InputError, MissingError, suggest
from hipbuild.base.paths import absolute
from hipbuild.base.records import write_record
from hipbuild.base.settings.model import Settings
from hipbuild.base.wording import format_list
from hipbuild.rocm.toolchain import pip_sdk, record
from hipbuild.rocm.toolchain.candidate import Candidate
from hipbuild.rocm.toolchain.debian.install import DebianToolchain


def matches_release(asked: str, release: Version | str) -> bool:
    """Return whether the version `asked` matches `release`. For example, 7 and 7.2 match 7.2.4."""
    try:
        wanted, release = Version(asked), Version(str(release))
    except InvalidVersion:
        return False
    if wanted.is_prerelease:
        return wanted == release
    return (*release.release, 0)[: len(wanted.release)] == wanted.release


def managed_at(home: Path, settings: Settings) -> Candidate | None:
    """Return the toolchain that hipbuild installed in the directory `home`, if there is one."""
    shared = home.parent.resolve() in {path.resolve() for path in settings.shared_toolchain_dirs}
    is_users = home.parent.resolve() == settings.toolchain_dir.resolve()
    read_only = (shared and not is_users) or not os.access(home, os.W_OK)
    match record.provider_of(home):
        case "debian":
            return DebianToolchain.open(home, settings, read_only=read_only)
        case "pip":
            return pip_sdk.open_sdk(
                home, "shared" if read_only else "managed", settings.value_cache
            )
    return None


def managed_toolchains(settings: Settings) -> list[Candidate]:
    """Return the toolchains that hipbuild has installed.

    Those in shared directories come before the user's own. Within a directory, the newest is first.
    """
    found = []
    for directory in dict.fromkeys((*settings.shared_toolchain_dirs, settings.toolchain_dir)):
        in_directory = []
        for home in directory.glob("rocm-*"):
            try:
                in_directory.append(managed_at(home, settings))
            except HipbuildError as error:
                events.warn(f"{error.message}; remove it with `hipbuild toolchain remove {home}`")
        found += sorted(
            filter(None, in_directory), key=lambda candidate: candidate.rocm, reverse=True
        )
    return found


def install_toolchain(
    settings: Settings,
    version: str | None,
    *,
    components: Sequence[str],
    runtime: bool,
    from_pip: bool,
    dry_run: bool,
) -> Path:
    """Install the pinned Debian build or AMD's pip SDK, and return its directory."""
    debian = DebianToolchain.default(settings)
    if from_pip or (version and not matches_release(version, debian.rocm)):
        return pip_sdk.install_sdk(settings, version, dry_run=dry_run)
    known = debian.pins.components
    if "all" in components:
        components = list(known)
    for name in components:
        if name not in known:
            message = f"the managed ROCm has no component {name}"
            raise InputError("unknown-component", message, hint=suggest(name, known))
    if dry_run:
        debian.announce(components, runtime=runtime, verb="would install")
    else:
        debian.provide(components, runtime=runtime)
    return debian.home


def remove_toolchain(settings: Settings, asked: str, *, is_awaited: bool, dry_run: bool) -> Path:
    """Remove the managed toolchain with the version or path `asked`, and return its directory.

    Raise if a build is using it, or if `is_awaited` says that a queued build may use it.
    """
    homes = sorted(path for path in settings.toolchain_dir.glob("rocm-*") if path.is_dir())
    matching = [home for home in homes if _matches(home, asked)]
    if len(matching) != 1:
        error = InputError if matching else MissingError
        raise error(
            "unknown-toolchain",
            f"{asked} matches {len(matching) or 'no'} toolchains in {settings.toolchain_dir}",
            hint=f"managed toolchains only: {suggest('', (h.name for h in matching or homes))}",
        )
    home = matching[0]
    for prefix in dict.fromkeys(record.dependents_of(home)):
        events.warn(
            f"the programs in {prefix}/bin run with this ROCm; after removing it, run "
            "`hipbuild install` for them again"
        )
    with files.locked_if_free(record.use_lock_of(home)) as is_free:
        if is_free is False or is_awaited:
            message = f"cannot remove {home}: a running or queued build may use it"
            raise MissingError("in-use", message, hint="try again when the build has finished")
        if not dry_run:
            _remove(home)
    return home


def _remove(home: Path) -> None:
    # Update the record first, so that a partly removed toolchain does not look complete.
    with record.lock_for(home):
        write_record(home / record.FILE_NAME, record.ToolchainRecord(provider="removed"))
        remaining = record.tree_of(home).remove()
        if home.exists():  # The record lets a later install reuse this directory.
            write_record(home / record.FILE_NAME, record.ToolchainRecord(provider="removed"))
    if remaining:
        names = format_list([str(path.relative_to(home)) for path in remaining])
        events.warn(
            f"kept files in {home} that were not created by hipbuild, or were modified: {names}"
        )


def _matches(home: Path, asked: str) -> bool:
    if not record.has_own_record(home):
        return False
    is_same_directory = asked == home.name or absolute(asked, Path.cwd()) == home
    return is_same_directory or matches_release(asked, home.name.split("-")[1])
