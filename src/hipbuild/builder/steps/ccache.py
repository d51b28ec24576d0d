"""Find and configure ccache, in which the compiler launcher stores its results."""

import os
import re
import shutil
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path

from hipbuild.base import process
from hipbuild.base.settings.model import Settings
from hipbuild.base.value_cache import ValueCache

PRECOMPILED = "precompiled"
"""The compiler cache's subdirectory for precompiled headers, which ccache ignores."""
_MIN_VERSION = (4, 4)


def header_cache_size(compiler_cache_size: str) -> int:
    """Return the precompiled header cache's limit in bytes: half of a size such as "10G"."""
    size = compiler_cache_size.removesuffix("B")
    unit: int = 1000 ** ("kMGT".index(size[-1]) + 1)
    return int(float(size[:-1]) * unit / 2)


def find_ccache(toolchain_roots: Iterable[Path]) -> Path | None:
    """Return the first ccache that is new enough, from these toolchains or else from PATH."""
    bundled = (shutil.which(root / "bin/ccache") for root in toolchain_roots)
    for program in filter(None, (*bundled, shutil.which("ccache"))):
        version = re.search(r"(\d+)\.(\d+)", process.run([program, "--version"]).stdout)
        if version and (int(version[1]), int(version[2])) >= _MIN_VERSION:
            return Path(program)
    return None


@dataclass(frozen=True)
class CompilerCache:
    """The locations of the caches for compiled code and for compiler self-test results."""

    directory: Path
    size: str
    remote: str | None
    value_cache: ValueCache
    managed_roots: tuple[Path, ...]
    """The roots of the toolchains that hipbuild has installed, which each provide a ccache."""

    @classmethod
    def of(cls, settings: Settings) -> "CompilerCache":
        """Return the cache that the settings describe, without its remote server if offline."""
        remote = settings.remote_cache or os.environ.get("CCACHE_REMOTE_STORAGE")
        directories = (settings.toolchain_dir, *settings.shared_toolchain_dirs)
        roots = tuple(root for path in directories for root in sorted(path.glob("rocm-*/usr")))
        size = settings.compiler_cache_size
        cache = cls(settings.compiler_cache, size, remote, settings.value_cache, roots)
        return replace(cache, remote=None) if settings.offline and cache.needs_network else cache

    @property
    def needs_network(self) -> bool:
        """Whether the remote cache requires network access."""
        return bool(self.remote and not self.remote.startswith("file:"))

    def variables(self) -> dict[str, str]:
        """Return the environment variables that configure ccache to use this cache."""
        variables = {
            "CCACHE_DIR": str(self.directory),
            "CCACHE_MAXSIZE": self.size,
            # Ignore the user's ccache.conf, which is meant for their own builds.
            "CCACHE_CONFIGPATH": os.devnull,
            # The launcher's key covers the compiler, the directory and every file that is read.
            "CCACHE_COMPILERCHECK": "none",
            "CCACHE_COMPILERTYPE": "other",
            "CCACHE_NODIRECT": "1",
        }
        if self.remote:
            variables["CCACHE_REMOTE_STORAGE"] = variables["CCACHE_SECONDARY_STORAGE"] = self.remote
        return variables
