"""Do an artifact's libraries and symbols resolve, and does it load? The real loader is asked."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from hipbuild.binaries import Linkage, belongs_to, read_linkage
from hipbuild.checks.consumer import Consumer
from hipbuild.checks.loader_trace import TRACE_VARIABLES, read_trace
from hipbuild.checks.machine import Machine
from hipbuild.checks.ran import Ran
from hipbuild.checks.result import Check, verdict
from hipbuild.checks.subject import Subject
from hipbuild.toolchain import Runtime
from hipbuild.wording import counted, listed

_OF_THE_HOST = re.compile(r"(GLIBC|GLIBCXX|CXXABI)_(\d|ABI_DT_RELR)")
# At this level HIP logs the result of each call, which tells what a crash or an exception does not.
_LOG_HIP_CALLS = {"AMD_LOG_LEVEL": "3"}
_HIP_LOG_LINE = re.compile(r"^:\d:\S+ *:\d+ *: .*\n?", re.MULTILINE)
_NO_FITTING_GPU = re.compile(
    r"hipError(NoDevice|InvalidDevice|NoBinaryForGpu|InvalidImage|InsufficientDriver)"
)
_NO_RUNTIME = Runtime(title="", folders=(), is_consumers=False)


@dataclass
class _Findings:
    root: Path
    own: list[str] = field(default_factory=list)
    """Faults of the artifact."""
    below: list[str] = field(default_factory=list)
    """Faults of the libraries that it needs."""
    absent: list[str] = field(default_factory=list)
    """What the consumer must supply, and does not. Other checks judge that."""
    excused: Check | None = None
    """The result, if a fault of the machine stopped the loader."""

    def add(self, culprit: str, fault: str) -> None:
        if Path(culprit).is_relative_to(self.root):
            self.own.append(f"{os.path.relpath(culprit, self.root)} {fault}")
        else:
            self.below.append(f"{Path(culprit).name} {fault}")

    def add_version(self, culprit: str, version: str) -> None:
        if _OF_THE_HOST.match(version) and Path(culprit).is_relative_to(self.root):
            self.absent.append(f"{Path(culprit).name} needs {version}")
        else:
            self.add(culprit, f"needs the version {version}, which its library lacks")


@dataclass(frozen=True)
class Loading:
    subject: Subject
    consumer: Consumer
    machine: Machine

    def check_libraries(self) -> Check:
        if not self.subject.linked:
            return Check("libraries", "not-run", "there is no dynamically linked file")
        python = read_linkage(self.machine.python)
        if not (python and python.interpreter):
            return Check("libraries", "not-run", "this Python names no loader")
        found = _Findings(self.subject.root)
        for binary in self.subject.linked:
            assert binary.linkage
            if binary.linkage.cpu == python.cpu:
                self._trace(binary.name, binary.linkage, python.interpreter, found)
            else:
                found.absent.append(f"{binary.name} is for another CPU ({binary.linkage.cpu})")
        runtime = self.consumer.loads_under
        stands_in = self.consumer.is_builder or (runtime and not runtime.is_consumers)
        faults = found.own + ([] if stands_in or found.absent else found.below)
        if not faults and found.excused:
            return found.excused
        if not faults and (obstacles := found.absent or found.below):
            reason = listed(dict.fromkeys(obstacles), "; ")
            return Check("libraries", "not-run", f"{reason}{self.under}")
        files = counted(len(self.subject.linked), "file")
        passed = f"all libraries and symbols of {files} resolve{self.under}"
        return verdict("libraries", list(dict.fromkeys(faults)), passed)

    def check_load(self) -> Check:
        python, wheel = self.consumer.python, self.subject.wheel
        if wheel and not wheel.suits(python):
            return Check("load", "not-run", "the wheel is not for this Python")
        names = [b.name for b in self.subject.linked if b.linkage and not b.linkage.interpreter]
        if not names:
            return Check("load", "not-run", "there is no shared library")
        paths = {str(self.subject.root / name): name for name in names}
        ran = self.run_script("load_libraries.py", list(paths), {})
        if ran.status == "passed" and ran.detail == "all loaded":
            loaded = counted(len(names), "library", "libraries")
            return Check("load", "passed", f"{loaded} loaded{self.under}")
        reached = [paths[line] for line in ran.stdout.splitlines() if line in paths]
        cause = ran.detail if ran.status == "failed" else "it ended the process"
        cause = cause.replace(f"{self.subject.root}/", "")
        if cure := ran.cure_for_machine:
            return Check("load", "not-run", f"{cause}; {cure}", transient=True)
        if not reached:
            return Check("load", "not-run", f"Python does not start{self.under}: {cause}")
        cause = cause.removesuffix(f": {reached[-1]}")
        if ran.wanted_a_gpu:
            return Check("load", "not-run", f"{reached[-1]} needs a GPU as it starts: {cause}")
        return Check("load", "failed", f"{reached[-1]} does not load{self.under}: {cause}")

    def run_script(
        self, name: str, arguments: Sequence[str | Path], variables: Mapping[str, str]
    ) -> Ran:
        """Run one of hipbuild's scripts so that it can load the artifact."""
        loader, for_loading = self._launch()
        command = [*loader, *self.machine.script(name), *arguments]
        ran = self.machine.run(command, {**for_loading, **_LOG_HIP_CALLS, **variables})
        log = "".join(_HIP_LOG_LINE.findall(ran.stderr))
        own_errors = _HIP_LOG_LINE.sub("", ran.stderr)
        return replace(ran, stderr=own_errors, wanted_a_gpu=bool(_NO_FITTING_GPU.search(log)))

    @property
    def under(self) -> str:
        """The end of a detail, which names the ROCm that the artifact was loaded with."""
        runtime = self.consumer.loads_under
        return f", under {runtime}" if runtime else ""

    def _launch(self) -> tuple[list[str], dict[str, str]]:
        torch, needs = self.consumer.python.torch, self.subject.needs
        more = [torch.folder / "lib"] if torch and needs.of("torch") else []
        runtime = self.consumer.loads_under or _NO_RUNTIME
        return runtime.launch(self.machine.variables, needs.of("rocm"), more)

    def _trace(self, name: str, linkage: Linkage, system_loader: str, found: _Findings) -> None:
        loader, variables = self._launch()
        command = [*(loader or [system_loader]), str(self.subject.root / name)]
        ran = self.machine.run(command, variables | TRACE_VARIABLES)
        if excused := ran.excused("libraries"):
            found.excused = excused
            return
        trace = read_trace(f"{ran.stdout}\n{ran.stderr}")
        for library in trace.missing:
            if self._is_the_consumers_to_supply(library):
                found.absent.append(f"there is no {library}")
            elif library in linkage.needed:
                found.own.append(f"{name} needs {library}, which is not found")
            else:
                found.below.append(
                    f"a library that {name} loads needs {library}, which is not found"
                )
        for version, culprit in trace.versions:
            found.add_version(culprit, version)
        for symbol, culprit in trace.symbols:
            found.add(culprit, f"needs the symbol {symbol}, which no library has")
        if ran.status != "passed" and not (trace.missing or trace.versions):
            found.own.append(f"the loader refuses {name}: {ran.detail}")

    def _is_the_consumers_to_supply(self, library: str) -> bool:
        runtime, torch = self.consumer.loads_under, self.consumer.python.torch
        if library not in self.subject.needs.libraries:
            return False
        if belongs_to("torch", library):
            return not (torch and os.access(torch.folder / "lib" / library, os.F_OK))
        return belongs_to("rocm", library) and not (runtime and runtime.locate(library))
