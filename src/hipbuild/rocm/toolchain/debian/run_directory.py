"""Maintain private/run, the managed ROCm's directory on the library path of users' programs.

The toolchain's `private` directory has the third-party libraries that it bundles. Some are only for
its own programs, such as OpenSSL for ccache, and would shadow those of the user's Python. So
private/run has symlinks to just glibc and the libraries that ROCm's libraries need.
"""

import os
import re
from pathlib import Path

from hipbuild.gpu.binaries.elf import read_linkage
from hipbuild.rocm.toolchain.debian.pins import LIBRARY_DIR, PRIVATE_DIR
from hipbuild.rocm.toolchain.model import PRELOAD_ALIASES, RUN_DIR

# The loader and all the parts of glibc must be of one version.
_GLIBC = re.compile(
    r"(ld-linux-.*|lib(c|m|mvec|dl|rt|pthread|util|anl|nsl|resolv|nss_\w+|thread_db"
    r"|BrokenLocale|c_malloc_debug))\.so\.\d+"
)


def fill_run_directory(home: Path) -> None:
    """Symlink glibc and the dependencies of ROCm's libraries into `home`/private/run.

    Existing symlinks are never changed, since running programs may be using them.
    """
    private = home / PRIVATE_DIR
    links = {name: name for name in _needed_at_run_time(home)}
    links |= {alias: name for name, alias in PRELOAD_ALIASES.items()}
    (private / RUN_DIR).mkdir(parents=True, exist_ok=True)
    for name, target in links.items():
        link = private / RUN_DIR / name
        if not os.path.lexists(link):
            link.symlink_to(f"../{target}")


def _needed_at_run_time(home: Path) -> set[str]:
    private = {path.name: path for path in (home / PRIVATE_DIR).glob("*.so*")}
    needed = set(filter(_GLIBC.fullmatch, private))
    unread = [path for path in (home / LIBRARY_DIR).glob("*.so*") if path.is_file()]
    while unread:
        linkage = read_linkage(unread.pop())
        for name in linkage.needed if linkage else ():
            if name in private and name not in needed:
                needed.add(name)
                unread.append(private[name])
    return needed
