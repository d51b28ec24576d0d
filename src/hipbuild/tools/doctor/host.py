"""Check what a build requires besides ROCm: a C++ compiler, git and disk space."""

import shutil
from collections.abc import Iterator
from pathlib import Path

from hipbuild.base import files
from hipbuild.base.errors import MissingError
from hipbuild.base.settings.model import Settings
from hipbuild.base.wording import format_size
from hipbuild.builder.steps.isolation import isolation_limit
from hipbuild.rocm.toolchain.host import find_host
from hipbuild.tools.doctor.finding import Finding

_MIN_FREE_BYTES = 3 * 10**9
# For each package manager: its install command, and its package with the C++ compiler.
_PACKAGE_MANAGERS = {
    "dnf": ("dnf install", "gcc-c++"),
    "zypper": ("zypper install", "gcc-c++"),
    "pacman": ("pacman -S", "gcc"),
}


def host_findings(settings: Settings) -> Iterator[Finding]:
    """Check the host C++ compiler, git, and the free space in hipbuild's directories."""
    available = (entry for name, entry in _PACKAGE_MANAGERS.items() if shutil.which(name))
    install, compiler = next(available, ("apt install", "g++"))
    try:
        host = find_host(settings.host_compiler)
    except MissingError as error:
        yield Finding("host-compiler", "failed", error.message, f"sudo {install} {compiler}")
    else:
        yield Finding("host-compiler", "passed", f"{host.cxx} {host.compiler_version}")
    if not shutil.which("git"):
        detail = "git not found; it is required to fetch sources and apply patches"
        yield Finding("git", "warning", detail, f"sudo {install} git")
    if limit := isolation_limit():
        yield Finding("isolation", "not-run", limit)
    yield _disk_space("cache-dir", settings.cache_dir)
    yield _disk_space("toolchain-dir", settings.toolchain_dir)


def _disk_space(setting: str, directory: Path) -> Finding:
    variable = f"HIPBUILD_{setting.upper().replace('-', '_')}"
    fix = f'export {variable}="${{SCRATCH:-/var/tmp}}/hipbuild-$USER/{setting}"'
    nearest = files.nearest_existing(directory)
    if not files.is_writable(nearest):
        return Finding(setting, "warning", f"{nearest} is not writable", fix)
    free = shutil.disk_usage(nearest).free
    detail = f"{directory} has {format_size(free)} free"
    if free < _MIN_FREE_BYTES:
        return Finding(setting, "warning", detail, fix)
    return Finding(setting, "passed", detail)
