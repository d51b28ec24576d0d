"""The machine's own C and C++ compilers, whose libstdc++ and glibc an artifact is built on."""

import os
import platform
import re
import shutil
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from hipbuild.base import process
from hipbuild.base.errors import MissingError
from hipbuild.base.files import sha256_of
from hipbuild.base.memo import Memo
from hipbuild.base.programs import program_identity
from hipbuild.rocm.toolchain.compiler_identity import CompilerFacts, ask_compiler

_C_TWINS = {"clang++": "clang", "g++": "gcc", "c++": "cc"}
_BINUTILS = ("as", "ld", "ar")
_HINT = "install g++, or name a compiler in the setting host-compiler (HIPBUILD_HOST_COMPILER)"


@dataclass(frozen=True, kw_only=True)
class Host:
    """The compilers for host code."""

    cxx: Path
    cc: Path | None
    compiler_version: str
    gcc_dir: Path | None
    """The GCC installation that `cxx` takes libstdc++ from."""
    behaviour: Mapping[str, str | None]
    """What the two compilers would run, and the versions of the binutils that they would use."""
    links_pie: bool
    """Whether `cxx` makes position-independent programs by default. Red Hat's GCC does not."""

    @property
    def identity(self) -> dict[str, str | None]:
        """Return what stands for these compilers in a key. It names no folder."""
        return {
            "compiler": self.compiler_version,
            **self.behaviour,
            **({} if self.links_pie else {"link": "-no-pie"}),
            "libstdc++": self.gcc_dir.name if self.gcc_dir else None,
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
    """Return the version of this machine's glibc, or 0 if it has none."""
    return platform.libc_ver()[1] or "0"


def find_host(
    asked: str | None, variables: Mapping[str, str] | None = None, memo: Memo | None = None
) -> Host:
    """Find the compiler `asked` for, or the usual one. `variables` are those that builds see."""
    names = [asked] if asked else ["g++", "c++", "clang++"]
    found = next(filter(None, map(shutil.which, names)), None)
    if not found:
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
    cc_beside = cc if cc != cxx and shutil.which(cc) else None
    path = os.environ.get("PATH", os.defpath)
    # Where g++ is a link to ccache, that is to pass the question on and write nothing.
    environment = {**(variables or {}), "PATH": path, "LC_ALL": "C", "CCACHE_DISABLE": "1"}
    facts = ask_compiler(cxx, "c++", environment, memo)
    return Host(
        cxx=cxx,
        cc=cc_beside,
        behaviour=_behaviour(facts, cc_beside, environment, memo),
        links_pie=facts.links_pie,
        # GCC starts the line with the name that it was called by.
        compiler_version=version.stdout.splitlines()[0].removeprefix(cxx.name).strip(),
        gcc_dir=start_file.parent.resolve() if start_file.is_absolute() else None,
    )


def _behaviour(
    cxx: CompilerFacts, cc: Path | None, environment: Mapping[str, str], memo: Memo | None
) -> dict[str, str | None]:
    c_compiler = cc or shutil.which("cc")  # With no CC, make and CMake take that one.
    c = ask_compiler(Path(c_compiler), "c", environment, memo) if c_compiler else None
    path = os.pathsep.join([*cxx.program_dirs, environment["PATH"]])
    return {
        "c++": cxx.identity,
        "c": c.identity if c else None,
        **{name: program_identity(shutil.which(name, path=path), memo) for name in _BINUTILS},
    }


def identify_library(host: Host, name: str) -> str:
    """Return what stands in a key for a library of the machine, such as `mpi` for libmpi.so."""
    file = f"lib{name}.so"

    def folders_in(variable: str) -> list[Path]:
        entries = os.environ.get(variable, "").split(os.pathsep)
        return [Path(entry) for entry in entries if entry.startswith("/")]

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
