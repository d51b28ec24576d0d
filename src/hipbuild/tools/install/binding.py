"""Make unpacked programs find a ROCm by themselves, with no variable set."""

import os
import sysconfig
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from hipbuild.base import process
from hipbuild.base.bundled_programs import patchelf
from hipbuild.base.errors import MissingError
from hipbuild.gpu.binaries.elf import Linkage, read_linkage
from hipbuild.rocm.runtime.loader_trace import TRACE_VARIABLES, read_trace
from hipbuild.rocm.runtime.model import SEARCH_VARIABLE, Runtime


@dataclass(frozen=True)
class _Resolution:
    faults: list[str]
    libraries: set[Path]


@dataclass(frozen=True)
class Binding:
    """Unpacked files, and the ROCm that they are to load."""

    root: Path
    files: Mapping[str, Linkage]
    """Those below `root` that the loader must be able to load."""
    runtime: Runtime | None

    def as_now(self) -> _Resolution:
        """Trace the files under this ROCm and the user's variables, which may supply MPI."""
        loader, variables = self.runtime.launch(os.environ) if self.runtime else ([], {})
        inherited = {SEARCH_VARIABLE: os.environ.get(SEARCH_VARIABLE, "")}
        return self._resolve(loader, inherited | variables)

    def apply(self) -> None:
        """Write the search path into the files, unless they find the same libraries unaided."""
        wanted = self.as_now()
        loader = self.runtime.private_loader if self.runtime else None
        if loader or self._resolve([], {}) != wanted:
            folders = self._folders_of(wanted.libraries)
            for name, linkage in self.files.items():
                _point(self.root / name, linkage, folders, loader)
        if faults := self._resolve([str(loader)] if loader else [], {}).faults:
            raise MissingError(
                "cannot-start",
                f"the programs would not start from a clean environment: {faults[0]}",
                hint="install that library, or load its module before `hipbuild install`",
            )

    def _folders_of(self, libraries: set[Path]) -> list[str]:
        # They keep the order of the search. The system's own would hide later ones.
        kinds = ("lib", "lib64", f"lib/{sysconfig.get_config_var('MULTIARCH')}")
        system = {Path(top, kind) for top in ("/", "/usr") for kind in kinds}
        used = {path.parent for path in libraries if self.root not in path.parents} - system
        toolchain = self.runtime.toolchain if self.runtime else None
        first = [toolchain.run_dir, toolchain.library_dir] if toolchain else []
        named = os.environ.get(SEARCH_VARIABLE, "").split(":")
        searched = [Path(folder).absolute() for folder in (*first, *named) if folder]
        ordered = [*(folder for folder in searched if folder in used), *sorted(used)]
        return list(map(str, dict.fromkeys(ordered)))

    def _resolve(self, loader: Sequence[str], variables: Mapping[str, str]) -> _Resolution:
        faults, libraries = [], set()
        for name in self.files:
            command = [*(loader or [_system_loader()]), str(self.root / name)]
            result = process.run(command, env={**variables, **TRACE_VARIABLES})
            trace = read_trace(f"{result.stdout}\n{result.stderr}")
            lacking = (*trace.versions, *trace.symbols)
            own = [f"{name} finds no {library}" for library in trace.missing]
            own += (f"{Path(file).name} needs {what}" for what, file in lacking)
            faults += own or ([] if result.ok else [f"{name} does not load: {result.stderr}"])
            libraries |= {Path(place).absolute() for place in trace.found.values()}
        return _Resolution(faults, libraries)


def _point(file: Path, linkage: Linkage, folders: Sequence[str], loader: Path | None) -> None:
    if linkage.has_external_code:
        return
    own = [entry for entry in linkage.search_path if entry.startswith("$")]
    # With a private loader, its C and C++ runtimes are first in `folders`. They must also precede
    # any older copy that the program brings.
    entries = [*folders[:1], *own, *folders] if loader else [*own, *folders, *linkage.search_path]
    path = ":".join(dict.fromkeys(entries))
    # The managed ROCm's libraries have no search path. They inherit an RPATH, but no RUNPATH.
    flags = ["--force-rpath"] if loader else []
    patchelf(file, *flags, "--set-rpath", path)
    if loader and linkage.interpreter:
        # Started as `LOADER PROGRAM`, one that looks for files beside itself would not find them.
        patchelf(file, "--set-interpreter", loader)


def _system_loader() -> str:
    linkage = read_linkage(Path("/bin/sh"))
    return (linkage.interpreter if linkage else None) or "/lib64/ld-linux-x86-64.so.2"
