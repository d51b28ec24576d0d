"""Download pinned packages from apt's sources, a mirror or the snapshot archive, in that order."""

import platform
import re
import shutil
import threading
from collections.abc import Iterator
from contextlib import nullcontext, suppress
from pathlib import Path
from urllib.parse import quote

from hipbuild.base import interruption, process
from hipbuild.base.errors import MissingError
from hipbuild.base.events import Advance
from hipbuild.base.files import sha256_of, temporary_path_for
from hipbuild.base.network.download import download_to, open_session
from hipbuild.base.network.urls import BusyError, UnreachableError
from hipbuild.base.settings.model import Settings
from hipbuild.rocm.toolchain.debian.pins import DebianPackage

_APT_HELPER = Path("/usr/lib/apt/apt-helper")
_RELEASES = {"oldoldstable", "oldstable", "stable", "testing", "unstable", "sid", "experimental"}


class Archives:
    """The Debian package servers from which the managed ROCm can be downloaded."""

    def __init__(self, settings: Settings, snapshot: str) -> None:
        self._through_apt = list(dict.fromkeys(apt_archives()))
        self._snapshot = f"{settings.debian_snapshot.rstrip('/')}/{snapshot}"
        self._snapshot_connection = threading.Lock()
        self._direct = [self._snapshot]
        if settings.debian_mirror:
            self._direct.insert(0, settings.debian_mirror.rstrip("/"))
        self._busy: set[str] = set()
        self._offline = settings.offline
        self._session = open_session()

    def fetch(self, package: DebianPackage, file: Path, advance: Advance) -> None:
        """Download a package to `file`, resuming a partial download if there is one."""
        if _is_complete(file, package):
            return
        failures = []
        # Try busy archives last, so that not every file has to wait for their retries.
        for archive in sorted((*self._through_apt, *self._direct), key=self._busy.__contains__):
            # The snapshot archive throttles a client that opens several connections.
            lock = self._snapshot_connection if archive == self._snapshot else nullcontext()
            try:
                with lock:
                    interruption.check()
                    self._fetch_from(archive, package, file, advance)
            except UnreachableError as error:
                failures.append(f"{archive}: {error}")
                if isinstance(error, BusyError):
                    self._busy.add(archive)
            else:
                return
        raise MissingError(
            "download-failed",
            f"failed to download {Path(package.file).name}",
            detail="\n".join(failures),
            hint=("run this without --offline" if self._offline else "run this again to resume")
            + "; set debian-mirror (HIPBUILD_DEBIAN_MIRROR) to a Debian archive that you can reach"
            "; or specify your own ROCm with --rocm",
        )

    def _fetch_from(
        self, archive: str, package: DebianPackage, file: Path, advance: Advance
    ) -> None:
        if self._offline and not archive.startswith("file:"):
            raise UnreachableError("not tried, because of --offline")
        # The partial file from an earlier run may be corrupt, so a resumed download gets a retry.
        for _ in range(2 if file.exists() else 1):
            if archive in self._through_apt:
                _apt_download(f"{archive}/{package.file}", file, advance)
            else:
                download_to(f"{archive}/{quote(package.file)}", file, self._session, advance)
            if _is_complete(file, package):
                return
            file.unlink(missing_ok=True)
        raise UnreachableError("its file does not have the pinned sha256")


def _is_complete(file: Path, package: DebianPackage) -> bool:
    return _size_of(file) == package.size and sha256_of(file) == package.sha256


def _size_of(file: Path) -> int:
    try:
        return file.stat().st_size
    except FileNotFoundError:
        return 0


def apt_archives() -> Iterator[str]:
    """Yield the URLs of the Debian repositories in this machine's apt configuration.

    A repository is usable whichever release it is configured for, as all releases share one pool.
    """
    try:
        system = platform.freedesktop_os_release()
    except OSError:
        return
    if system["ID"] != "debian" or not (shutil.which("apt-get") and _APT_HELPER.exists()):
        return
    releases = _RELEASES | {system.get("VERSION_CODENAME")}
    layout = "$(REPO_URI) $(RELEASE) $(COMPONENT)"
    targets = process.run(["apt-get", "indextargets", "--no-release-info", "--format", layout])
    for uri, release in re.findall(r"^(\S+?)/? (\S+) main$", targets.stdout, re.MULTILINE):
        if release not in releases:
            continue
        # Cloud images point to a mirror list, which apt-helper cannot use directly.
        listing = Path(uri.removeprefix("mirror+file:"))
        if listing.is_absolute() and listing.is_file():
            yield from re.findall(r"^(\w\S+?)/?(?:\s|$)", listing.read_text(), re.MULTILINE)
        else:
            yield uri


def _apt_download(url: str, file: Path, advance: Advance) -> None:
    """Download with apt's own downloader, which knows its proxies, credentials and certificates."""
    # The downloader outlives a killed hipbuild, so it must not write to a name that later runs use.
    with temporary_path_for(file) as temporary:
        with suppress(FileNotFoundError):
            file.replace(temporary)
        try:
            result = process.run(
                [_APT_HELPER, "download-file", re.sub("^file:", "copy:", url), temporary],
                while_waiting=lambda: advance(_size_of(temporary), None),
            )
        finally:
            with suppress(FileNotFoundError):
                temporary.replace(file)
    if not result.ok:
        reason = re.search(r"^E: Failed to fetch \S+\s+(.*)", result.stderr, re.MULTILINE)
        raise UnreachableError(reason[1] if reason else "apt could not fetch it")
