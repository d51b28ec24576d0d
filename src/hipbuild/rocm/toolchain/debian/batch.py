"""Install a set of packages, downloading in parallel and unpacking each as it arrives."""

import os
import shutil
import threading
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path

from hipbuild.base import events, files, interruption
from hipbuild.base.concurrency import run_concurrently
from hipbuild.base.errors import MissingError
from hipbuild.base.wording import format_size
from hipbuild.rocm.toolchain.debian.archives import Archives
from hipbuild.rocm.toolchain.debian.pins import DebianPackage
from hipbuild.rocm.toolchain.debian.unpack import Part, unpack

_CONNECTIONS = 4
_MAX_UNPACKERS = 8


class PackageBatch:
    """A set of Debian packages to install together into the toolchain directory `home`."""

    def __init__(self, home: Path, packages: Mapping[str, DebianPackage]) -> None:
        self.home = home
        self.packages = packages
        self._debs = {name: home / "downloads" / f"{name}.deb" for name in packages}
        self._size = sum(package.size for package in packages.values())

    def check_space(self) -> None:
        """Raise if there is not enough disk space for the downloads and their contents."""
        downloaded = sum(deb.stat().st_size for deb in self._debs.values() if deb.exists())
        needed = self._size + sum(p.installed_size for p in self.packages.values()) - downloaded
        free = shutil.disk_usage(self.home.parent).free
        if needed > free:
            raise MissingError(
                "no-space",
                f"the install needs {format_size(needed)} in {self.home.parent}, "
                f"which has {format_size(free)} free",
                hint="free some space, or set HIPBUILD_TOOLCHAIN_DIR to a larger disk",
            )

    def install(
        self, archives: Archives, parts: Mapping[str, Part], on_done: Callable[[str, bool], None]
    ) -> None:
        """Download and unpack every package.

        `parts` says for each package whether to unpack all files, only its precompiled GPU kernels,
        or all but those kernels. After each package, `on_done` is called with the package's name
        and whether any kernels were skipped.
        """
        unpackers = min(len(os.sched_getaffinity(0)), _MAX_UNPACKERS)
        connection = threading.Semaphore(_CONNECTIONS)
        cpu = threading.Semaphore(unpackers)
        one_at_a_time = threading.Lock()
        fetched = dict.fromkeys(self.packages, 0)
        read = dict.fromkeys(self.packages, 0)

        def install_one(name: str, advance: events.Advance) -> None:
            def report(stage: dict[str, int], done: int, _total: int | None = None) -> None:
                stage[name] = done
                # Downloading and unpacking each count for half of the progress.
                advance((sum(fetched.values()) + sum(read.values())) // 2, self._size)

            package, deb = self.packages[name], self._debs[name]
            with connection:
                interruption.check()
                archives.fetch(package, deb, partial(report, fetched))
            report(fetched, package.size)
            with cpu:  # xz is the slow part, and runs without the GIL.
                skipped_kernels = unpack(
                    deb, self.home, package, parts[name], partial(report, read)
                )
            with one_at_a_time:
                on_done(name, skipped_kernels)
            deb.unlink()
            report(read, package.size)

        largest_first = sorted(self.packages, key=lambda name: -self.packages[name].size)
        with events.task("installing the toolchain", "bytes") as advance:
            tasks = [partial(install_one, name, advance) for name in largest_first]
            run_concurrently(tasks, at_once=len(tasks))
        files.remove(self.home / "downloads")
