"""Check that an artifact's libraries and symbols resolve, using the real dynamic loader."""

import os
import re
from dataclasses import dataclass, field
from pathlib import Path

from hipbuild.base.wording import format_list, pluralize
from hipbuild.checks.loading.context import Loading
from hipbuild.checks.result import Check, verdict
from hipbuild.gpu.binaries.elf import Linkage, read_linkage
from hipbuild.gpu.binaries.needs import belongs_to
from hipbuild.rocm.runtime.loader_trace import TRACE_VARIABLES, read_trace, without_preloads

_HOST_SYMBOL_VERSION = re.compile(r"(GLIBC|GLIBCXX|CXXABI)_(\d|ABI_DT_RELR)")


@dataclass
class LoaderFindings:
    """The libraries and symbols that the dynamic loader cannot resolve, grouped by cause."""

    root: Path
    own: list[str] = field(default_factory=list)
    """Problems in the artifact's own files."""
    indirect: list[str] = field(default_factory=list)
    """Problems in the libraries that the artifact depends on."""
    absent: list[str] = field(default_factory=list)
    """Missing requirements that the user provides, such as torch. Other checks cover these."""
    interrupted: Check | None = None
    """The `not-run` result to report, if the dynamic loader timed out or was killed."""

    def add(self, file: str, problem: str) -> None:
        """Record a problem with `file`, which is in the artifact or is one of its dependencies."""
        if Path(file).is_relative_to(self.root):
            self.own.append(f"{os.path.relpath(file, self.root)} {problem}")
        else:
            self.indirect.append(f"{Path(file).name} {problem}")

    def add_version(self, file: str, version: str) -> None:
        """Record that `file` needs a symbol version that is missing, such as GLIBC_2.38."""
        if _HOST_SYMBOL_VERSION.match(version) and Path(file).is_relative_to(self.root):
            self.absent.append(f"{Path(file).name} requires {version}")
        else:
            self.add(file, f"requires the symbol version {version}, which was not found")


def check_libraries(loading: Loading) -> Check:
    """Check that the loader can resolve every library and symbol, at any depth."""
    if not loading.artifact.linked:
        table = loading.artifact.verify_table
        others = " other than those in `verify.skip-load`" if table and table.skip_load else ""
        return Check("libraries", "not-run", f"no dynamically linked files{others}")
    found = trace_libraries(loading)
    if not found:
        return Check("libraries", "not-run", "this Python does not use a dynamic loader")
    runtime = loading.environment.loads_under
    is_fallback = loading.environment.is_builder or (runtime and not runtime.is_users)
    # A broken dependency counts only in the user's own environment, and only if that is complete.
    problems = found.own + ([] if is_fallback or found.absent else found.indirect)
    if not problems and found.interrupted:
        return found.interrupted
    if not problems and (found.absent or found.indirect):
        reason = format_list(dict.fromkeys(found.absent or found.indirect), "; ")
        return Check("libraries", "not-run", f"{reason}{loading.under}")
    files = pluralize(len(loading.artifact.linked), "file")
    passed = f"all libraries and symbols of {files} resolve{loading.under}"
    return verdict("libraries", list(dict.fromkeys(problems)), passed)


def trace_libraries(loading: Loading) -> LoaderFindings | None:
    """Find the artifact's unresolved libraries and symbols, as `ldd -r` does.

    Return None if the Python is statically linked, and so names no dynamic loader to use.
    """
    python = read_linkage(loading.machine.python)
    if not (python and python.interpreter):
        return None
    found = LoaderFindings(loading.artifact.root)
    for binary in loading.artifact.linked:
        assert binary.linkage
        if binary.linkage.cpu == python.cpu:
            _trace(loading, binary.name, binary.linkage, python.interpreter, found)
        else:
            found.absent.append(
                f"{binary.name} is for a different CPU architecture ({binary.linkage.cpu})"
            )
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
        if _is_provided_by_user(loading, library):
            found.absent.append(f"{library} was not found")
        elif library in linkage.needed:
            found.own.append(f"{name} requires {library}, which was not found")
        else:
            found.indirect.append(f"a dependency of {name} requires {library}, which was not found")
    for version, file in trace.versions:
        found.add_version(file, version)
    for symbol, file in trace.symbols:
        found.add(file, f"has an undefined symbol: {symbol}")
    if ran.status != "passed" and not (trace.missing or trace.versions):
        found.own.append(f"the loader rejected {name}: {ran.detail}")


def _is_provided_by_user(loading: Loading, library: str) -> bool:
    runtime, torch = loading.environment.loads_under, loading.environment.python.torch
    if library not in loading.artifact.needs.libraries:
        return False
    if belongs_to("torch", library):
        return not (torch and os.access(torch.library_dir / library, os.F_OK))
    return belongs_to("rocm", library) and not (runtime and runtime.locate(library))
