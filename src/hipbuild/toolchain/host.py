"""The machine's own C and C++ compilers, whose libstdc++ and glibc an artifact is built on."""

import os
import platform
import re
import shutil
from dataclasses import dataclass
from pathlib import Path

from hipbuild import process
from hipbuild.errors import MissingError
from hipbuild.files import sha256_of

_C_TWINS = {"clang++": "clang", "g++": "gcc", "c++": "cc"}
_HINT = "install g++, or name a compiler in the setting host-compiler (HIPBUILD_HOST_COMPILER)"


@dataclass(frozen=True, kw_only=True)
class Host:
    cxx: Path
    cc: Path | None
    compiler_version: str
    gcc_dir: Path | None
    """The GCC installation that `cxx` takes libstdc++ from."""

    @property
    def identity(self) -> dict[str, str]:
        return {
            "compiler": self.compiler_version,
            "cpu": platform.machine(),
            "libc": f"glibc {glibc_version()}",
        }

    def require_gcc(self, least: int, recipe: str) -> None:
        """Refuse a compiler whose libstdc++ is older than that of GCC `least`."""
        # GCC names this folder after its version. clang takes its libstdc++ from such a folder too.
        major = self.gcc_dir.name.partition(".")[0] if self.gcc_dir else ""
        if major.isdecimal() and int(major) < least:
            raise MissingError(
                "old-compiler",
                f"{recipe} needs GCC {least} or later, and {self.cxx} has GCC {major}",
                hint="install a newer one (RHEL 8: gcc-toolset-13; SLES 15: gcc13-c++) or load its "
                "module, and name its g++ in the setting host-compiler (HIPBUILD_HOST_COMPILER)",
            )


def glibc_version() -> str:
    return platform.libc_ver()[1] or "0"


def find_host(asked: str | None) -> Host:
    names = [asked] if asked else ["g++", "c++", "clang++"]
    if not (found := next(filter(None, map(shutil.which, names)), None)):
        raise MissingError(
            "missing-compiler", f"there is no C++ compiler ({', '.join(names)})", hint=_HINT
        )
    cxx = Path(found).absolute()
    english = {**os.environ, "LC_ALL": "C"}
    version = process.run([cxx, "--version"], env=english)
    if not (version.ok and version.stdout):
        raise MissingError(
            "missing-compiler", f"{cxx} does not run", detail=version.stderr, hint=_HINT
        )
    start_file = Path(process.run([cxx, "-print-file-name=crtbegin.o"]).stdout.strip())
    cc = cxx.with_name(re.sub(r"(clang|g|c)\+\+", lambda name: _C_TWINS[name[0]], cxx.name))
    return Host(
        cxx=cxx,
        cc=cc if cc != cxx and cc.exists() else None,
        # GCC starts the line with the name that it was called by.
        compiler_version=version.stdout.splitlines()[0].removeprefix(cxx.name).strip(),
        gcc_dir=start_file.parent.resolve() if start_file.is_absolute() else None,
    )


def identify_library(host: Host, name: str) -> str:
    """What stands in a build key for a library of the machine's, such as `mpi` for libmpi.so."""
    file = f"lib{name}.so"

    def folders_in(variable: str) -> list[Path]:
        return [
            Path(f) for f in os.environ.get(variable, "").split(os.pathsep) if f.startswith("/")
        ]

    places = [
        *(folder / file for folder in folders_in("LIBRARY_PATH") + folders_in("LD_LIBRARY_PATH")),
        Path(process.run([host.cxx, f"-print-file-name={file}"]).stdout.strip()),
        *(folder.parent / lib / file for folder in folders_in("PATH") for lib in ("lib", "lib64")),
    ]
    for place in places:
        if place.is_absolute() and os.access(place, os.R_OK):
            return f"{place.resolve().name} {sha256_of(place)}"
    raise MissingError(
        "missing-library",
        f"the recipe needs {file}, and this machine has none",
        hint="install its development package, or load its module",
    )
