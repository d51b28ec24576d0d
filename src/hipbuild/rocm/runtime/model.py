"""A set of ROCm libraries, and how a program is started under it."""

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from hipbuild.gpu.binaries.elf import read_linkage
from hipbuild.gpu.binaries.needs import Needs
from hipbuild.gpu.binaries.window import MalformedError
from hipbuild.rocm.interpreter import Interpreter
from hipbuild.rocm.toolchain.candidate import Candidate
from hipbuild.rocm.toolchain.layouts import newest_first
from hipbuild.rocm.toolchain.model import LOADER_NAME, Toolchain

SEARCH_VARIABLE = "LD_LIBRARY_PATH"


@dataclass(frozen=True, kw_only=True)
class Runtime:
    """The ROCm libraries in some folders."""

    title: str
    folders: tuple[Path, ...]
    is_users: bool
    """Else it only stands in for the ROCm that will run the artifact, which is not known."""
    is_found_unaided: bool = False
    toolchain: Toolchain | None = None
    library_elsewhere: Path | None = None
    """HIP's library, where that is on another machine and may be out of sight here."""
    provider: Candidate | None = field(default=None, compare=False)
    """What can install more of it."""
    left_out: tuple[str, ...] = ()
    stand_ins: Path | None = None
    """The folder with an empty library for each of `left_out`."""

    def __str__(self) -> str:
        if self.left_out:
            return f"{self.title} with empty libraries for {' and '.join(self.left_out)}"
        return self.title

    @property
    def hip_library(self) -> Path | None:
        """The path of HIP's library, if it has one."""
        return self.find("libamdhip64.so")

    @property
    def hip_major(self) -> int | None:
        """The major version in the soname of HIP's library."""
        library = self.hip_library
        soname = _soname_of(library) if library else None
        return min(Needs(libraries=(soname or "",)).hip_majors, default=None)

    @property
    def private_loader(self) -> Path | None:
        """The loader that a managed ROCm brings along."""
        folder = self.toolchain.private_dir if self.toolchain else None
        return folder / LOADER_NAME if folder else None

    def find(self, stem: str) -> Path | None:
        """Return the library of that name, whatever its version."""
        found = (path for folder in self.folders for path in newest_first(folder, [f"{stem}*"]))
        return next(found, None)

    def locate(self, soname: str) -> Path | None:
        """Return the library that has this soname, if there is one."""
        for folder in self.folders:
            if os.access(folder / soname, os.R_OK):
                return folder / soname
            # torch's copies have no version in their file names.
            plain = folder / re.sub(r"(?<=\.so)\..*", "", soname)
            if _soname_of(plain) == soname:
                return plain
        return None

    def lacks(self, sonames: Iterable[str]) -> list[str]:
        """Return those of `sonames` that it has no library for."""
        return [soname for soname in sonames if not self.locate(soname)]

    def launch(
        self, inherited: Mapping[str, str], needed: Sequence[str] = (), more: Sequence[Path] = ()
    ) -> tuple[list[str], dict[str, str]]:
        """Return the loader to put before a program, if any, and the variables to set.

        `needed` are libraries that torch would have loaded already; `more` are further folders.
        """
        others = [*map(str, more), *filter(None, inherited.get(SEARCH_VARIABLE, "").split(":"))]
        if self.toolchain and self.toolchain.private_dir:
            stand_ins = [str(self.stand_ins)] if self.stand_ins else []
            return self.toolchain.run_prefix([*stand_ins, *others]), {}
        paths = {name: self.locate(name) for name in needed}
        located = {name: path for name, path in paths.items() if path}
        folders = () if self.is_found_unaided else self.folders
        # By name, since LD_PRELOAD splits a path at its spaces.
        renamed = [path.name for name, path in located.items() if path.name != name]
        variables = {
            SEARCH_VARIABLE: ":".join(dict.fromkeys([*map(str, folders), *others])),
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
    """What an artifact is held against: a Python with its torch, and a ROCm."""

    python: Interpreter
    rocm: Runtime | None
    """The ROCm that will run the artifact, if that is known."""
    loads_under: Runtime | None
    """That one, or else one that stands in for it."""
    is_builder: bool
    """A builder need not be fit to run what it builds."""
