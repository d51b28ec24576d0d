"""Do an artifact's libraries and symbols resolve? The real loader is asked."""

import os
import re
from dataclasses import dataclass, field
from pathlib import Path

from hipbuild.base.wording import counted, listed
from hipbuild.checks.loading.context import Loading
from hipbuild.checks.result import Check, verdict
from hipbuild.gpu.binaries.elf import Linkage, read_linkage
from hipbuild.gpu.binaries.needs import belongs_to
from hipbuild.rocm.runtime.loader_trace import TRACE_VARIABLES, read_trace, without_preloads

_OF_THE_HOST = re.compile(r"(GLIBC|GLIBCXX|CXXABI)_(\d|ABI_DT_RELR)")


@dataclass
class LoaderFindings:
    """What the loader cannot resolve."""

    root: Path
    own: list[str] = field(default_factory=list)
    """Faults of the artifact."""
    below: list[str] = field(default_factory=list)
    """Faults of the libraries that it needs."""
    absent: list[str] = field(default_factory=list)
    """What the user must supply, and does not. Other checks judge that."""
    interrupted: Check | None = None
    """The result, if the loader was stopped before it could finish."""

    def add(self, culprit: str, fault: str) -> None:
        """Record a problem with the file `culprit`."""
        if Path(culprit).is_relative_to(self.root):
            self.own.append(f"{os.path.relpath(culprit, self.root)} {fault}")
        else:
            self.below.append(f"{Path(culprit).name} {fault}")

    def add_version(self, culprit: str, version: str) -> None:
        """Record that the file `culprit` needs a symbol version that is missing."""
        if _OF_THE_HOST.match(version) and Path(culprit).is_relative_to(self.root):
            self.absent.append(f"{Path(culprit).name} needs {version}")
        else:
            self.add(culprit, f"needs the version {version}, which its library lacks")


def check_libraries(loading: Loading) -> Check:
    """Check that the loader can resolve every library and symbol, at any depth."""
    if not loading.artifact.linked:
        return Check("libraries", "not-run", "there is no dynamically linked file")
    found = ask_loader(loading)
    if not found:
        return Check("libraries", "not-run", "this Python names no loader")
    runtime = loading.environment.loads_under
    stands_in = loading.environment.is_builder or (runtime and not runtime.is_users)
    faults = found.own + ([] if stands_in or found.absent else found.below)
    if not faults and found.interrupted:
        return found.interrupted
    if not faults and (found.absent or found.below):
        reason = listed(dict.fromkeys(found.absent or found.below), "; ")
        return Check("libraries", "not-run", f"{reason}{loading.under}")
    files = counted(len(loading.artifact.linked), "file")
    passed = f"all libraries and symbols of {files} resolve{loading.under}"
    return verdict("libraries", list(dict.fromkeys(faults)), passed)


def ask_loader(loading: Loading) -> LoaderFindings | None:
    """Have the loader resolve each file, without running any. Return None if there is no loader."""
    python = read_linkage(loading.machine.python)
    if not (python and python.interpreter):
        return None
    found = LoaderFindings(loading.artifact.root)
    for binary in loading.artifact.linked:
        assert binary.linkage
        if binary.linkage.cpu == python.cpu:
            _trace(loading, binary.name, binary.linkage, python.interpreter, found)
        else:
            found.absent.append(f"{binary.name} is for another CPU ({binary.linkage.cpu})")
    return found


def _trace(
    loading: Loading, name: str, linkage: Linkage, system_loader: str, found: LoaderFindings
) -> None:
    loader, variables = loading.launch()
    command = [*(without_preloads(loader) or [system_loader]), str(loading.artifact.root / name)]
    ran = loading.machine.run(command, variables | TRACE_VARIABLES)
    if interrupted := ran.not_run_if_interrupted("libraries"):
        found.interrupted = interrupted
        return
    trace = read_trace(f"{ran.stdout}\n{ran.stderr}")
    for library in trace.missing:
        if _is_the_users_to_supply(loading, library):
            found.absent.append(f"there is no {library}")
        elif library in linkage.needed:
            found.own.append(f"{name} needs {library}, which is not found")
        else:
            found.below.append(f"a library that {name} loads needs {library}, which is not found")
    for version, culprit in trace.versions:
        found.add_version(culprit, version)
    for symbol, culprit in trace.symbols:
        found.add(culprit, f"needs the symbol {symbol}, which no library has")
    if ran.status != "passed" and not (trace.missing or trace.versions):
        found.own.append(f"the loader refuses {name}: {ran.detail}")


def _is_the_users_to_supply(loading: Loading, library: str) -> bool:
    runtime, torch = loading.environment.loads_under, loading.environment.python.torch
    if library not in loading.artifact.needs.libraries:
        return False
    if belongs_to("torch", library):
        return not (torch and os.access(torch.library_folder / library, os.F_OK))
    return belongs_to("rocm", library) and not (runtime and runtime.locate(library))
