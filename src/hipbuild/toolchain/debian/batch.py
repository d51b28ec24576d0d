"""Download and unpack a set of packages, with progress."""

import os
import shutil
import threading
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path

from hipbuild.base import events, files
from hipbuild.base.errors import MissingError
from hipbuild.base.wording import size_text
from hipbuild.toolchain.debian.archives import Archives
from hipbuild.toolchain.debian.pins import DebianPackage
from hipbuild.toolchain.debian.unpack import unpack

_MOST_THREADS = 8


class PackageBatch:
    """Packages that are installed into `home` together."""

    def __init__(self, home: Path, packages: Mapping[str, DebianPackage]) -> None:
        self.home = home
        self.packages = packages
        self._debs = {name: home / "downloads" / f"{name}.deb" for name in packages}
        self._size = sum(package.size for package in packages.values())

    def check_space(self) -> None:
        """Refuse to begin if the disk cannot hold the downloads and their contents."""
        begun = sum(deb.stat().st_size for deb in self._debs.values() if deb.exists())
        needed = self._size + sum(p.installed_size for p in self.packages.values()) - begun
        free = shutil.disk_usage(self.home.parent).free
        if needed > free:
            raise MissingError(
                "no-space",
                f"the install needs {size_text(needed)} in {self.home.parent}, "
                f"which has {size_text(free)} free",
                hint="free some space, or set HIPBUILD_TOOLCHAIN_DIR to a larger disk",
            )

    def download(self, archives: Archives) -> None:
        """Download each package that is not here yet."""
        with events.task("downloading the toolchain", "bytes") as advance:
            finished = 0

            def advance_file(done: int, _total: int | None) -> None:
                advance(finished + done, self._size)

            for name, package in self.packages.items():
                archives.fetch(package, self._debs[name], advance_file)
                finished += package.size
                advance(finished, self._size)

    def unpack(self, on_unpacked: Callable[[str], None]) -> None:
        """Unpack in threads, the largest first: xz is the slow part, and runs without the GIL."""
        read = dict.fromkeys(self.packages, 0)
        stopping = threading.Event()

        def unpack_one(name: str) -> str:
            def on_read(position: int) -> None:
                read[name] = position
                if stopping.is_set():
                    raise InterruptedError

            package = self.packages[name]
            unpack(self._debs[name], self.home, private=package.private, on_read=on_read)
            read[name] = package.size
            return name

        largest_first = sorted(self.packages, key=lambda name: -self.packages[name].size)
        pool = ThreadPoolExecutor(min(len(os.sched_getaffinity(0)), _MOST_THREADS))
        try:
            with events.task("unpacking the toolchain", "bytes") as advance:
                pending = {pool.submit(unpack_one, name) for name in largest_first}
                while pending:
                    done, pending = wait(pending, timeout=0.2)
                    for future in done:
                        on_unpacked(future.result())
                        self._debs[future.result()].unlink()
                    advance(sum(read.values()), self._size)
        finally:
            stopping.set()
            pool.shutdown(cancel_futures=True)
        files.remove(self.home / "downloads")
