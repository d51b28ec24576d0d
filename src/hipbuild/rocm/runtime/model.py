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
    """True for the ROCm that will run the artifact; False for a fallback if that is unknown."""
    is_found_unaided: bool = False
    """True if the loader finds these libraries without a change to its search path."""
    toolchain: Toolchain | None = None
    library_elsewhere: Path | None = None
    """The path of libamdhip64 on a remote node. It may not exist on this machine."""
    provider: Candidate | None = field(default=None, compare=False)
    """The toolchain candidate that can install more components."""
    left_out: tuple[str, ...] = ()
    stub_dir: Path | None = None
    """The directory with an empty stub for each library in `left_out`."""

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
        """The managed ROCm's own dynamic loader, or None for any other runtime."""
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
        """Return a command prefix (empty without a private loader) and the variables to set.

        `needed` lists the libraries that torch would already have loaded. Any whose file name
        differs from its soname is preloaded. `more` lists additional library directories.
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
    """The ROCm that will run the artifact, if that is known."""
    loads_under: Runtime | None
    """The runtime that the checks use: `rocm`, or a fallback."""
    is_builder: bool
    """True during a build, where the machine does not have to be able to run the artifact."""
