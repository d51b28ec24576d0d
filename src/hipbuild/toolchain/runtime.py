"""The ROCm libraries that an artifact is loaded with: torch's, the machine's or a toolchain's."""

import os
import re
import shutil
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from hipbuild import process
from hipbuild.binaries import Needs
from hipbuild.interpreter import Torch
from hipbuild.toolchain.candidate import Candidate
from hipbuild.toolchain.layouts import newest_first
from hipbuild.toolchain.model import LOADER_NAME, Toolchain

_HIP = "libamdhip64.so"
_SEARCH_PATH = "LD_LIBRARY_PATH"


@dataclass(frozen=True, kw_only=True)
class Runtime:
    title: str
    folders: tuple[Path, ...]
    is_consumers: bool
    """Else it only stands in for the ROCm that will run the artifact, which is not known."""
    is_found_unaided: bool = False
    toolchain: Toolchain | None = None
    library_elsewhere: Path | None = None
    """HIP's library, where that is on another machine and may be out of sight here."""

    def __str__(self) -> str:
        return self.title

    @property
    def hip_library(self) -> Path | None:
        return self.find(_HIP)

    @property
    def hip_major(self) -> int | None:
        from hipbuild.binaries import MalformedError, read_linkage

        with suppress(OSError, MalformedError):
            if (library := self.hip_library) and (linkage := read_linkage(library)):
                return min(Needs(libraries=(linkage.soname or "",)).hip_majors, default=None)
        return None

    @property
    def private_loader(self) -> Path | None:
        folder = self.toolchain.private_dir if self.toolchain else None
        return folder / LOADER_NAME if folder else None

    def find(self, stem: str) -> Path | None:
        """The library of that name, whatever its version."""
        found = (path for folder in self.folders for path in newest_first(folder, [f"{stem}*"]))
        return next(found, None)

    def locate(self, soname: str) -> Path | None:
        from hipbuild.binaries import MalformedError, read_linkage

        for folder in self.folders:
            if os.access(folder / soname, os.R_OK):
                return folder / soname
            # torch's copies have no version in their file names.
            with suppress(OSError, MalformedError):
                plain = folder / re.sub(r"(?<=\.so)\..*", "", soname)
                if (linkage := read_linkage(plain)) and linkage.soname == soname:
                    return plain
        return None

    def lacks(self, sonames: Iterable[str]) -> list[str]:
        return [soname for soname in sonames if not self.locate(soname)]

    def launch(
        self, inherited: Mapping[str, str], needed: Sequence[str] = (), more: Sequence[Path] = ()
    ) -> tuple[list[str], dict[str, str]]:
        """The loader to put before a program, if any, and the variables to set.

        `needed` are libraries that torch would have loaded already; `more` are further folders.
        """
        others = [*map(str, more), *filter(None, inherited.get(_SEARCH_PATH, "").split(":"))]
        if self.toolchain and self.toolchain.private_dir:
            return self.toolchain.run_prefix(others), {}
        located = {name: path for name in needed if (path := self.locate(name))}
        folders = [] if self.is_found_unaided else self._own_folders(located.values())
        # By name, since LD_PRELOAD splits a path at its spaces.
        renamed = [path.name for name, path in located.items() if path.name != name]
        variables = {
            _SEARCH_PATH: ":".join(dict.fromkeys([*map(str, folders), *others])),
            "LD_PRELOAD": " ".join([*renamed, inherited.get("LD_PRELOAD", "")]).strip(),
        }
        return [], {name: value for name, value in variables.items() if value}

    def _own_folders(self, needed: Iterable[Path]) -> list[Path]:
        return list(self.folders) if self.toolchain else [path.parent for path in needed]


def machine_runtime(runtime_paths: Sequence[str]) -> Runtime | None:
    """Where the loader looks for an artifact's libraries."""
    named = (*os.environ.get(_SEARCH_PATH, "").split(":"), *runtime_paths)
    folders = [Path(folder) for folder in named if folder.startswith("/")] + _cached_folders()
    runtime = Runtime(
        title="this machine's ROCm",
        folders=tuple(dict.fromkeys(folders)),
        is_consumers=True,
        is_found_unaided=True,
    )
    return runtime if runtime.hip_library else None


def _cached_folders() -> list[Path]:
    ldconfig = shutil.which("ldconfig", path="/sbin:/usr/sbin:/usr/bin")
    listing = process.run([ldconfig, "-p"]).stdout if ldconfig else ""
    return [Path(folder) for folder in re.findall(r"=> (.*)/lib(?:amd|hip|roc)[^/\n]*", listing)]


def torch_runtime(torch: Torch | None) -> Runtime | None:
    """The ROCm that came with a torch: inside it, or as AMD's pip packages beside it."""
    if not (torch and torch.hip):
        return None
    runtime = Runtime(
        title=f"the ROCm of torch {torch.version}",
        folders=(torch.folder / "lib", *sorted(torch.folder.parent.glob("_rocm_sdk_*/lib"))),
        is_consumers=True,
    )
    return runtime if runtime.hip_library else None


def toolchain_runtime(candidate: Candidate, *, is_consumers: bool = False) -> Runtime | None:
    """None unless it is installed: this downloads nothing."""
    if candidate.state != "ready":
        return None
    toolchain = candidate.provide(())
    if toolchain.private_dir:
        title = f"the managed ROCm {candidate.rocm} (private loader)"
        is_consumers = False
    else:
        title = f"ROCm {candidate.rocm}"
    others = (folder for prefix in toolchain.prefixes[1:] for folder in prefix.glob("lib*/"))
    return Runtime(
        title=title,
        folders=(toolchain.library_dir, *others),
        is_consumers=is_consumers,
        toolchain=toolchain,
    )


def components_of(sonames: Iterable[str], candidate: Candidate) -> list[str]:
    """Those that have these libraries, and that it has or can install."""
    stems = (name.removeprefix("lib").partition(".so")[0] for name in sonames)
    return [stem for stem in stems if not candidate.lacks([stem])]
