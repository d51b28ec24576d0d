"""The host's C and C++ compilers, which determine an artifact's libstdc++ and glibc."""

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
from hipbuild.base.programs import program_identity
from hipbuild.base.value_cache import ValueCache
from hipbuild.rocm.toolchain.compiler_identity import CompilerFacts, ask_compiler

_C_COMPILER_FOR = {"clang++": "clang", "g++": "gcc", "c++": "cc"}
_BINUTILS = ("as", "ld", "ar")
_HINT = "install g++, or specify a compiler in the setting host-compiler (HIPBUILD_HOST_COMPILER)"


@dataclass(frozen=True, kw_only=True)
class Host:
    """The C and C++ compilers for host (CPU) code."""

    cxx: Path
    cc: Path | None
    compiler_version: str
    gcc_dir: Path | None
    """The GCC installation that `cxx` takes libstdc++ from."""
    behaviour: Mapping[str, str | None]
    """Values that identify the C compiler, the C++ compiler, `as`, `ld` and `ar`, by tool."""
    links_pie: bool
    """Whether `cxx` makes position-independent programs by default. Red Hat's GCC does not."""

    @property
    def identity(self) -> dict[str, str | None]:
        """Path-independent values that identify these compilers in the build key."""
        return {
            "compiler": self.compiler_version,
            **self.behaviour,
            **({} if self.links_pie else {"link": "-no-pie"}),
            "libstdc++": self.gcc_dir.name if self.gcc_dir else None,
            "cpu": platform.machine(),
            "libc": f"glibc {glibc_version()}",
        }

    def require_gcc(self, minimum: int, recipe: str) -> None:
        """Raise if the compiler's libstdc++ is older than that of GCC `minimum`."""
        # This directory is named after GCC's version. clang also gets libstdc++ from one.
        major = self.gcc_dir.name.partition(".")[0] if self.gcc_dir else ""
        if major.isdecimal() and int(major) < minimum:
            raise MissingError(
                "old-compiler",
                f"{recipe} needs GCC {minimum} or later, and {self.cxx} has GCC {major}",
                hint="install a newer one (RHEL 8: gcc-toolset-13; SLES 15: gcc13-c++) or load its "
                "module, and specify its g++ in the setting host-compiler (HIPBUILD_HOST_COMPILER)",
            )


def glibc_version() -> str:
    """Return the version of this machine's glibc, or 0 if it has none."""
    return platform.libc_ver()[1] or "0"


def find_host(
    requested: str | None,
    variables: Mapping[str, str] | None = None,
    value_cache: ValueCache | None = None,
) -> Host:
    """Find and describe the C++ compiler `requested` (default: g++, c++ or clang++).

    `variables` are the environment variables that builds will run the compiler with.
    """
    names = [requested] if requested else ["g++", "c++", "clang++"]
    found = next(filter(None, map(shutil.which, names)), None)
    if not found:
        raise MissingError(
            "missing-compiler", f"no C++ compiler was found ({', '.join(names)})", hint=_HINT
        )
    cxx = Path(found).absolute()
    english = {**os.environ, "LC_ALL": "C"}
    version = process.run([cxx, "--version"], env=english)
    if not (version.ok and version.stdout):
        raise MissingError(
            "missing-compiler", f"{cxx} does not run", detail=version.stderr, hint=_HINT
        )
    start_file = Path(process.run([cxx, "-print-file-name=crtbegin.o"]).stdout.strip())
    cc = cxx.with_name(re.sub(r"(clang|g|c)\+\+", lambda name: _C_COMPILER_FOR[name[0]], cxx.name))
    cc_beside = cc if cc != cxx and shutil.which(cc) else None
    path = os.environ.get("PATH", os.defpath)
    # If g++ is a symlink to ccache, ccache must only run the compiler and write nothing.
    environment = {**(variables or {}), "PATH": path, "LC_ALL": "C", "CCACHE_DISABLE": "1"}
    facts = ask_compiler(cxx, "c++", environment, value_cache)
    return Host(
        cxx=cxx,
        cc=cc_beside,
        behaviour=_behaviour(facts, cc_beside, environment, value_cache),
        links_pie=facts.links_pie,
        # GCC starts this line with the name that it was invoked as.
        compiler_version=version.stdout.splitlines()[0].removeprefix(cxx.name).strip(),
        gcc_dir=start_file.parent.resolve() if start_file.is_absolute() else None,
    )


def _behaviour(
    cxx: CompilerFacts,
    cc: Path | None,
    environment: Mapping[str, str],
    value_cache: ValueCache | None,
) -> dict[str, str | None]:
    c_compiler = cc or shutil.which("cc")  # This is what make and CMake use if CC is not set.
    c = ask_compiler(Path(c_compiler), "c", environment, value_cache) if c_compiler else None
    path = os.pathsep.join([*cxx.program_dirs, environment["PATH"]])
    return {
        "c++": cxx.identity,
        "c": c.identity if c else None,
        **{
            name: program_identity(shutil.which(name, path=path), value_cache) for name in _BINUTILS
        },
    }


def identify_library(host: Host, name: str) -> str:
    """Find the system library lib`name`.so, and return its file name and hash for the build key."""
    file = f"lib{name}.so"

    def directories_in(variable: str) -> list[Path]:
        entries = os.environ.get(variable, "").split(os.pathsep)
        return [Path(entry) for entry in entries if entry.startswith("/")]

    candidates = [
        *(
            directory / file
            for directory in directories_in("LIBRARY_PATH") + directories_in("LD_LIBRARY_PATH")
        ),
        Path(process.run([host.cxx, f"-print-file-name={file}"]).stdout.strip()),
        *(
            directory.parent / lib / file
            for directory in directories_in("PATH")
            for lib in ("lib", "lib64")
        ),
    ]
    for candidate in candidates:
        if candidate.is_absolute() and os.access(candidate, os.R_OK):
            return f"{candidate.resolve().name} {sha256_of(candidate)}"
    raise MissingError(
        "missing-library",
        f"the recipe needs {file}, which was not found",
        hint="install its development package, or load its environment module",
    )
