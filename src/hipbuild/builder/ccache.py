"""Find ccache, and set it up as the launcher's store."""

import os
import re
import shutil
from collections.abc import Iterable
from pathlib import Path

from hipbuild import process
from hipbuild.config import Settings

_OLDEST = (4, 4)


def find_ccache(toolchain_roots: Iterable[Path]) -> Path | None:
    """A managed ROCm brings one."""
    own = (shutil.which(root / "bin/ccache") for root in toolchain_roots)
    for program in filter(None, (*own, shutil.which("ccache"))):
        found = re.search(r"(\d+)\.(\d+)", process.run([program, "--version"]).stdout)
        if found and (int(found[1]), int(found[2])) >= _OLDEST:
            return Path(program)
    return None


def remote_storage(settings: Settings) -> str | None:
    remote = settings.remote_cache or os.environ.get("CCACHE_REMOTE_STORAGE")
    return None if remote and settings.offline and not remote.startswith("file:") else remote


def ccache_variables(settings: Settings) -> dict[str, str]:
    remote = remote_storage(settings)
    return {
        "CCACHE_DIR": str(settings.compiler_cache),
        "CCACHE_MAXSIZE": settings.compiler_cache_size,
        # The user's settings are for their own builds.
        "CCACHE_CONFIGPATH": os.devnull,
        # The launcher's key covers the compiler, the folder and every file that is read.
        "CCACHE_COMPILERCHECK": "none",
        "CCACHE_COMPILERTYPE": "other",
        "CCACHE_NODIRECT": "1",
    } | (
        dict.fromkeys(("CCACHE_REMOTE_STORAGE", "CCACHE_SECONDARY_STORAGE"), remote)
        if remote
        else {}
    )
