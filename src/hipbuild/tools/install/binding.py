"""Patch unpacked programs so that they find ROCm without any environment variables."""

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
    problems: list[str]
    libraries: set[Path]


@dataclass(frozen=True)
class Binding:
    """A directory of unpacked files, and the ROCm runtime that they should load."""

    root: Path
    files: Mapping[str, Linkage]
    """The ELF files that the dynamic loader must be able to load, by path relative to `root`."""
    runtime: Runtime | None

    def trace(self) -> _Resolution:
        """Return the libraries that the files load, and any missing libraries or symbols.

        The loader searches the ROCm runtime and the user's LD_LIBRARY_PATH, which may provide other
        libraries, such as MPI.
        """
        loader, variables = self.runtime.launch(os.environ) if self.runtime else ([], {})
        inherited = {SEARCH_VARIABLE: os.environ.get(SEARCH_VARIABLE, "")}
        return self._resolve(loader, inherited | variables)

    def apply(self) -> None:
        """Write the library search path into the files, so that they run in a clean environment.

        The files are not changed if they already find the same libraries without any variables.
        """
        wanted = self.trace()
        loader = self.runtime.private_loader if self.runtime else None
        if loader or self._resolve([], {}) != wanted:
            directories = self._search_path_for(wanted.libraries)
            for name, linkage in self.files.items():
                _set_search_path(self.root / name, linkage, directories, loader)
        if problems := self._resolve([str(loader)] if loader else [], {}).problems:
            raise MissingError(
                "cannot-start",
                f"the programs would fail to start in a clean environment: {problems[0]}",
                hint="install the missing library, or load its environment module first",
            )

    def _search_path_for(self, libraries: set[Path]) -> list[str]:
        # Keep the loader's search order. Omit system directories, which would shadow later entries.
        kinds = ("lib", "lib64", f"lib/{sysconfig.get_config_var('MULTIARCH')}")
        system = {Path(top, kind) for top in ("/", "/usr") for kind in kinds}
        used = {path.parent for path in libraries if self.root not in path.parents} - system
        toolchain = self.runtime.toolchain if self.runtime else None
        first = [toolchain.run_dir, toolchain.library_dir] if toolchain else []
        from_environment = os.environ.get(SEARCH_VARIABLE, "").split(":")
        searched = [
            Path(directory).absolute() for directory in (*first, *from_environment) if directory
        ]
        ordered = [*(directory for directory in searched if directory in used), *sorted(used)]
        return list(map(str, dict.fromkeys(ordered)))

    def _resolve(self, loader: Sequence[str], variables: Mapping[str, str]) -> _Resolution:
        problems, libraries = [], set()
        for name in self.files:
            command = [*(loader or [_system_loader()]), str(self.root / name)]
            result = process.run(command, env={**variables, **TRACE_VARIABLES})
            trace = read_trace(f"{result.stdout}\n{result.stderr}")
            undefined = (*trace.versions, *trace.symbols)
            errors = [f"{name} cannot find {library}" for library in trace.missing]
            errors += (f"{Path(file).name} needs {symbol}" for symbol, file in undefined)
            if not errors and not result.ok:
                errors.append(f"{name} failed to load: {result.stderr}")
            problems += errors
            libraries |= {Path(location).absolute() for location in trace.found.values()}
        return _Resolution(problems, libraries)


def _set_search_path(
    file: Path, linkage: Linkage, directories: Sequence[str], loader: Path | None
) -> None:
    if linkage.has_external_code:
        return
    own = [entry for entry in linkage.search_path if entry.startswith("$")]
    # With a private loader, the first directory contains its C and C++ runtimes. They must take
    # priority over any older copy that is bundled with the program.
    if loader:
        entries = [*directories[:1], *own, *directories]
    else:
        entries = [*own, *directories, *linkage.search_path]
    path = ":".join(dict.fromkeys(entries))
    # The managed ROCm's libraries have no search path. They inherit the program's RPATH, whereas
    # a RUNPATH is not inherited.
    flags = ["--force-rpath"] if loader else []
    patchelf(file, *flags, "--set-rpath", path)
    if loader and linkage.interpreter:
        # If it were run as `LOADER PROGRAM`, a program could not find files relative to itself.
        patchelf(file, "--set-interpreter", loader)


def _system_loader() -> str:
    linkage = read_linkage(Path("/bin/sh"))
    return (linkage.interpreter if linkage else None) or "/lib64/ld-linux-x86-64.so.2"
