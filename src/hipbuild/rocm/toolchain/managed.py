"""The toolchains that hipbuild installs itself, in the user's folder or a site's shared one."""

import os
from collections.abc import Sequence
from pathlib import Path

from packaging.version import InvalidVersion, Version

from hipbuild.base import events, files
from hipbuild.base.errors import HipbuildError, InputError, MissingError, suggest
from hipbuild.base.paths import absolute
from hipbuild.base.records import write_record
from hipbuild.base.settings.model import Settings
from hipbuild.base.wording import listed
from hipbuild.rocm.toolchain import pip_sdk, record
from hipbuild.rocm.toolchain.candidate import Candidate
from hipbuild.rocm.toolchain.debian.install import DebianToolchain


def names_release(asked: str, release: Version | str) -> bool:
    """Return whether `asked` is a version that names `release`, as 7 and 7.2 name 7.2.4."""
    try:
        wanted, release = Version(asked), Version(str(release))
    except InvalidVersion:
        return False
    if wanted.is_prerelease:
        return wanted == release
    return (*release.release, 0)[: len(wanted.release)] == wanted.release


def managed_at(home: Path, settings: Settings) -> Candidate | None:
    """Return the managed toolchain in `home`, or None if there is none."""
    shared = home.parent.resolve() in {path.resolve() for path in settings.shared_toolchain_dirs}
    own = home.parent.resolve() == settings.toolchain_dir.resolve()
    read_only = (shared and not own) or not os.access(home, os.W_OK)
    match record.provider_of(home):
        case "debian":
            return DebianToolchain.open(home, settings, read_only=read_only)
        case "pip":
            return pip_sdk.open_sdk(home, "shared" if read_only else "managed", settings.memo)
    return None


def managed_toolchains(settings: Settings) -> list[Candidate]:
    """Return the site's toolchains, which spare a download, then the user's; newest first."""
    found = []
    for folder in dict.fromkeys((*settings.shared_toolchain_dirs, settings.toolchain_dir)):
        here = []
        for home in folder.glob("rocm-*"):
            try:
                here.append(managed_at(home, settings))
            except HipbuildError as error:
                events.warn(f"{error.message}; `hipbuild toolchain remove {home}` removes it")
        found += sorted(filter(None, here), key=lambda candidate: candidate.rocm, reverse=True)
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
    """Install the pinned Debian build, or else AMD's pip SDK. Return its folder."""
    debian = DebianToolchain.default(settings)
    if from_pip or (version and not names_release(version, debian.rocm)):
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
    """Remove one of the user's managed toolchains, by version or folder. Return its folder."""
    homes = sorted(path for path in settings.toolchain_dir.glob("rocm-*") if path.is_dir())
    named = [home for home in homes if _is_named(home, asked)]
    if len(named) != 1:
        error = InputError if named else MissingError
        raise error(
            "unknown-toolchain",
            f"{asked} names {len(named) or 'no'} toolchains in {settings.toolchain_dir}",
            hint=f"managed toolchains only: {suggest('', (home.name for home in named or homes))}",
        )
    home = named[0]
    for prefix in dict.fromkeys(record.dependents_of(home)):
        events.warn(
            f"the programs in {prefix}/bin run with this ROCm; without it, they need "
            "`hipbuild install` again"
        )
    with files.locked_if_free(record.use_lock_of(home)) as is_free:
        if is_free is False or is_awaited:
            message = f"{home} stays, since a running or queued build may use it"
            raise MissingError("in-use", message, hint="remove it when that has ended")
        if not dry_run:
            _remove(home)
    return home


def _remove(home: Path) -> None:
    # The record changes first, so that a removal that is cut short does not look whole.
    with record.lock_for(home):
        write_record(home / record.FILE_NAME, record.ToolchainRecord(provider="removed"))
        left = record.tree_of(home).remove()
        if home.exists():  # The record lets a later install use this folder again.
            write_record(home / record.FILE_NAME, record.ToolchainRecord(provider="removed"))
    if left:
        names = listed([str(path.relative_to(home)) for path in left])
        events.warn(
            f"{home} keeps what hipbuild has no record of making, or what was edited: {names}"
        )


def _is_named(home: Path, asked: str) -> bool:
    if not record.has_own_record(home):
        return False
    is_its_folder = asked == home.name or absolute(asked, Path.cwd()) == home
    return is_its_folder or names_release(asked, home.name.split("-")[1])
