"""The toolchains that hipbuild installs itself, in the user's folder or a site's shared one."""

import os
from collections.abc import Sequence
from pathlib import Path

from packaging.version import InvalidVersion, Version

from hipbuild.base import events, files
from hipbuild.base.errors import HipbuildError, InputError, MissingError, suggest
from hipbuild.base.paths import absolute
from hipbuild.base.records import write_record
from hipbuild.base.wording import listed
from hipbuild.settings.model import Settings
from hipbuild.toolchain import pip_sdk, record
from hipbuild.toolchain.candidate import Candidate
from hipbuild.toolchain.debian.install import DebianToolchain
from hipbuild.toolchain.dependents import dependents_of


def names_release(asked: str, release: Version) -> bool:
    """7 and 7.2 both name 7.2.4."""
    try:
        wanted = Version(asked)
    except InvalidVersion:
        return False
    if wanted.is_prerelease:
        return wanted == release
    return (*release.release, 0)[: len(wanted.release)] == wanted.release


def managed_at(home: Path, settings: Settings) -> Candidate | None:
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
    """The site's first, so that users download only what the site lacks. Then the newest."""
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
    """Debian's build where `version` is the pinned one, else AMD's pip SDK. Returns its folder."""
    debian = DebianToolchain.default(settings)
    if from_pip or (version and not names_release(version, debian.rocm)):
        return pip_sdk.install_sdk(settings, version, dry_run=dry_run)
    known = debian.pins.components
    if "all" in components:
        components = list(known)
    for name in components:
        if name not in known:
            raise InputError(
                "unknown-component",
                f"the managed ROCm has no component {name}",
                hint=suggest(name, known),
            )
    if dry_run:
        debian.announce(components, runtime=runtime, verb="would install")
    else:
        debian.provide(components, runtime=runtime)
    return debian.home


def remove_toolchain(settings: Settings, asked: str, *, is_awaited: bool, dry_run: bool) -> Path:
    """`asked` is a version or a folder. Only what hipbuild installed for this user is removed."""
    homes = sorted(path for path in settings.toolchain_dir.glob("rocm-*") if path.is_dir())
    named = [home for home in homes if _is_named(home, asked)]
    if len(named) != 1:
        error = InputError if named else MissingError
        raise error(
            "unknown-toolchain",
            f"{asked} names {len(named) or 'no'} toolchains in {settings.toolchain_dir}",
            hint=f"managed toolchains only: {suggest('', (home.name for home in named or homes))}",
        )
    for prefix in dict.fromkeys(dependents_of(named[0])):
        events.warn(
            f"the programs in {prefix}/bin run with this ROCm; without it, they need "
            "`hipbuild install` again"
        )
    with files.locked_if_free(record.use_lock_of(named[0])) as is_free:
        if is_free is False or is_awaited:
            hint = "remove it when that has ended"
            raise MissingError(
                "in-use", f"{named[0]} stays, since a running or queued build may use it", hint=hint
            )
        if not dry_run:
            _remove(named[0])
    return named[0]


def _remove(home: Path) -> None:
    """The record changes first, so that a removal that is cut short does not look whole."""
    with record.lock_for(home):
        tree = record.tree_of(home)
        tree.take_stock()
        write_record(home / record.FILE_NAME, record.ToolchainRecord(provider="removed"))
        left = tree.remove()
        if home.exists():  # The record lets a later install use this folder again.
            write_record(home / record.FILE_NAME, record.ToolchainRecord(provider="removed"))
    if left:
        names = listed([str(path.relative_to(home)) for path in left])
        events.warn(f"{home} keeps what hipbuild did not make, or what was edited: {names}")


def _is_named(home: Path, asked: str) -> bool:
    if not record.has_own_record(home):
        return False
    if asked == home.name or absolute(asked, Path.cwd()) == home:
        return True
    try:
        return names_release(asked, Version(home.name.split("-")[1]))
    except InvalidVersion:
        return False
