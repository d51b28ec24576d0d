"""A set of ROCm libraries, and how to start a program with them."""

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from hipbuild.gpu.binaries.byte_range import MalformedError
from hipbuild.gpu.binaries.elf import read_linkage
from hipbuild.gpu.binaries.needs import Needs
from hipbuild.rocm.interpreter import Interpreter
from hipbuild.rocm.toolchain.candidate import Candidate
from hipbuild.rocm.toolchain.layouts import newest_first
from hipbuild.rocm.toolchain.model import LOADER_NAME, Toolchain

SEARCH_VARIABLE = "LD_LIBRARY_PATH"


@dataclass(frozen=True, kw_only=True)
class Runtime:
    """A ROCm runtime: the libraries in a list of directories."""

    title: str
    directories: tuple[Path, ...]
    is_users: bool
    """Whether the user is known to run artifacts with this ROCm. False for a mere fallback."""
    is_found_unaided: bool = False
    """Whether the dynamic loader finds these libraries without changes to its search path."""
    toolchain: Toolchain | None = None
    library_elsewhere: Path | None = None
    """The path of libamdhip64 on a remote node. It may not exist on this machine."""
    provider: Candidate | None = field(default=None, compare=False)
    """The toolchain that these libraries belong to, through which more can be installed."""
    left_out: tuple[str, ...] = ()
    stub_dir: Path | None = None
    """A directory of empty libraries that replace the uninstalled ones named in `left_out`."""

    def __str__(self) -> str:
        if self.left_out:
            return f"{self.title} with empty libraries for {' and '.join(self.left_out)}"
        return self.title

    @property
    def hip_library(self) -> Path | None:
        """The path of libamdhip64, if the runtime has it."""
        return self.find("libamdhip64.so")

    @property
    def hip_major(self) -> int | None:
        """The major version in the soname of libamdhip64."""
        library = self.hip_library
        soname = _soname_of(library) if library else None
        return min(Needs(libraries=(soname or "",)).hip_majors, default=None)

    @property
    def private_loader(self) -> Path | None:
        """The dynamic loader (ld.so) that the managed ROCm bundles, or None for other runtimes."""
        directory = self.toolchain.private_dir if self.toolchain else None
        return directory / LOADER_NAME if directory else None

    def find(self, stem: str) -> Path | None:
        """Return the newest library whose name starts with `stem`, such as `librccl.so`."""
        found = (path for parent in self.directories for path in newest_first(parent, [f"{stem}*"]))
        return next(found, None)

    def locate(self, soname: str) -> Path | None:
        """Return the library that has this soname, if there is one."""
        for directory in self.directories:
            if os.access(directory / soname, os.R_OK):
                return directory / soname
            # torch's copies have no version in their file names.
            unversioned = directory / re.sub(r"(?<=\.so)\..*", "", soname)
            if _soname_of(unversioned) == soname:
                return unversioned
        return None

    def missing(self, sonames: Iterable[str]) -> list[str]:
        """Return the `sonames` that this runtime does not provide."""
        return [soname for soname in sonames if not self.locate(soname)]

    def launch(
        self, inherited: Mapping[str, str], needed: Sequence[str] = (), more: Sequence[Path] = ()
    ) -> tuple[list[str], dict[str, str]]:
        """Return the command prefix and environment variables that run a program with this ROCm.

        The prefix is empty unless the runtime bundles its own dynamic loader. `inherited` is the
        environment to extend, and `more` lists additional library directories.

        `needed` lists the sonames that importing torch would already have loaded. Such a library is
        preloaded if its file name differs from its soname, since it could not be found otherwise.
        """
        others = [*map(str, more), *filter(None, inherited.get(SEARCH_VARIABLE, "").split(":"))]
        if self.toolchain and self.toolchain.private_dir:
            stubs = [str(self.stub_dir)] if self.stub_dir else []
            return self.toolchain.run_prefix([*stubs, *others]), {}
        paths = {name: self.locate(name) for name in needed}
        located = {name: path for name, path in paths.items() if path}
        directories = () if self.is_found_unaided else self.directories
        # Preload by file name, because LD_PRELOAD splits paths at spaces.
        renamed = [path.name for name, path in located.items() if path.name != name]
        variables = {
            SEARCH_VARIABLE: ":".join(dict.fromkeys([*map(str, directories), *others])),
            "LD_PRELOAD": " ".join([*renamed, inherited.get("LD_PRELOAD", "")]).strip(),
        }
        return [], {name: value for name, value in variables.items() if value}


def _soname_of(library: Path) -> str | None:
    try:
        linkage = read_linkage(library)
    except (OSError, MalformedError):
        return None
    return linkage.soname if linkage else None


@dataclass(frozen=True, kw_only=True)
class RuntimeEnvironment:
    """The environment that an artifact is checked against: a Python, its torch, and a ROCm."""

    python: Interpreter
    rocm: Runtime | None
    """The ROCm that the user will run the artifact with, if that is known."""
    loads_under: Runtime | None
    """The ROCm that the checks load the artifact with. It can differ from `rocm`."""
    is_builder: bool
    """Whether the checks are part of a build, whose artifact may be meant for other machines."""
