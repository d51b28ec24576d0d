"""What a build needs of the machine besides ROCm: a compiler, git, and room."""

import shutil
from collections.abc import Iterator
from pathlib import Path

from hipbuild.base import files
from hipbuild.base.errors import MissingError
from hipbuild.base.settings.model import Settings
from hipbuild.base.wording import size_text
from hipbuild.builder.steps.isolation import isolation_limit
from hipbuild.rocm.toolchain.host import find_host
from hipbuild.tools.doctor.finding import Finding

_LITTLE_ROOM = 3 * 10**9
# Each with its command, and its name for the C++ compiler.
_PACKAGE_MANAGERS = {
    "dnf": ("dnf install", "gcc-c++"),
    "zypper": ("zypper install", "gcc-c++"),
    "pacman": ("pacman -S", "gcc"),
}


def host_findings(settings: Settings) -> Iterator[Finding]:
    """Examine the host compiler, git, and the room in hipbuild's folders."""
    present = (words for name, words in _PACKAGE_MANAGERS.items() if shutil.which(name))
    install, compiler = next(present, ("apt install", "g++"))
    try:
        host = find_host(settings.host_compiler)
    except MissingError as error:
        yield Finding("host-compiler", "failed", error.message, f"sudo {install} {compiler}")
    else:
        yield Finding("host-compiler", "passed", f"{host.cxx} {host.compiler_version}")
    if not shutil.which("git"):
        detail = "there is no git, which fetches sources and applies patches"
        yield Finding("git", "warning", detail, f"sudo {install} git")
    if limit := isolation_limit():
        yield Finding("isolation", "not-run", limit)
    yield _room("cache-dir", settings.cache_dir)
    yield _room("toolchain-dir", settings.toolchain_dir)


def _room(setting: str, folder: Path) -> Finding:
    variable = f"HIPBUILD_{setting.upper().replace('-', '_')}"
    cure = f'export {variable}="${{SCRATCH:-/var/tmp}}/hipbuild-$USER/{setting}"'
    nearest = files.nearest_existing(folder)
    if not files.is_writable(nearest):
        return Finding(setting, "warning", f"you may not write to {nearest}", cure)
    free = shutil.disk_usage(nearest).free
    detail = f"{folder}, with {size_text(free)} free"
    if free < _LITTLE_ROOM:
        return Finding(setting, "warning", detail, cure)
    return Finding(setting, "passed", detail)
