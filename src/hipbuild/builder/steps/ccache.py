"""Find ccache, and set it up as the launcher's store."""

import os
import re
import shutil
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path

from hipbuild.base import process
from hipbuild.base.memo import Memo
from hipbuild.base.settings.model import Settings

PRECOMPILED = "precompiled"
"""The compiler cache's directory of precompiled headers. ccache leaves it alone."""
_OLDEST = (4, 4)


def header_cache_size(compiler_cache_size: str) -> int:
    """Return how many bytes of precompiled headers are kept: half as many as of compiled code."""
    size = compiler_cache_size.removesuffix("B")
    unit: int = 1000 ** ("kMGT".index(size[-1]) + 1)
    return int(float(size[:-1]) * unit / 2)


def find_ccache(toolchain_roots: Iterable[Path]) -> Path | None:
    """Return a ccache that is new enough: the first of these toolchains', or else one on PATH."""
    own = (shutil.which(root / "bin/ccache") for root in toolchain_roots)
    for program in filter(None, (*own, shutil.which("ccache"))):
        found = re.search(r"(\d+)\.(\d+)", process.run([program, "--version"]).stdout)
        if found and (int(found[1]), int(found[2])) >= _OLDEST:
            return Path(program)
    return None


@dataclass(frozen=True)
class CompilerCache:
    """Where compiled passes are kept, and the results of the compilers' trials."""

    folder: Path
    size: str
    remote: str | None
    memo: Memo
    managed_roots: tuple[Path, ...]
    """The managed ROCms on disk. Their ccache also serves builds with another ROCm."""

    @classmethod
    def of(cls, settings: Settings) -> "CompilerCache":
        """Return the one that the settings name. Offline, a server's is left out."""
        remote = settings.remote_cache or os.environ.get("CCACHE_REMOTE_STORAGE")
        directories = (settings.toolchain_dir, *settings.shared_toolchain_dirs)
        roots = tuple(root for each in directories for root in sorted(each.glob("rocm-*/usr")))
        size = settings.compiler_cache_size
        cache = cls(settings.compiler_cache, size, remote, settings.memo, roots)
        return replace(cache, remote=None) if settings.offline and cache.is_on_a_server else cache

    @property
    def is_on_a_server(self) -> bool:
        """Whether its remote part can only be reached over the network."""
        return bool(self.remote and not self.remote.startswith("file:"))

    def variables(self) -> dict[str, str]:
        """Return the variables that set ccache up for it."""
        variables = {
            "CCACHE_DIR": str(self.folder),
            "CCACHE_MAXSIZE": self.size,
            # The user's settings are for their own builds.
            "CCACHE_CONFIGPATH": os.devnull,
            # The launcher's key covers the compiler, the folder and every file that is read.
            "CCACHE_COMPILERCHECK": "none",
            "CCACHE_COMPILERTYPE": "other",
            "CCACHE_NODIRECT": "1",
        }
        if self.remote:
            variables["CCACHE_REMOTE_STORAGE"] = variables["CCACHE_SECONDARY_STORAGE"] = self.remote
        return variables
