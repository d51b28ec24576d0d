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
        # Someone's sloppiness there could give wrong code.
        "CCACHE_CONFIGPATH": os.devnull,
        # The launcher's own hash covers the compiler and the folder.
        "CCACHE_COMPILERCHECK": "none",
        "CCACHE_COMPILERTYPE": "other",
        "CCACHE_NOHASHDIR": "1",
        "CCACHE_DEPEND": "1",
        # Sources are copied just before the build, and SOURCE_DATE_EPOCH fixes the time.
        "CCACHE_SLOPPINESS": "include_file_ctime,time_macros",
    } | (
        dict.fromkeys(("CCACHE_REMOTE_STORAGE", "CCACHE_SECONDARY_STORAGE"), remote)
        if remote
        else {}
    )
