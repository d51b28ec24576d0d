"""Have a runtime load device code on a virtual GPU, in a process of its own."""

import json
import re
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

from hipbuild.checks.machine import Machine
from hipbuild.checks.ran import Ran, cleaned_output
from hipbuild.gpu.targets.compatibility import OVERRIDE_VARIABLE
from hipbuild.gpu.targets.target import Target
from hipbuild.rocm.runtime.model import Runtime
from hipbuild.rocm.runtime.virtual_gpu.driver import OF_REAL_GPUS, launch_on
from hipbuild.rocm.runtime.virtual_gpu.sample import SAMPLE_KERNEL, sample_code

_LOADING = re.compile(r"^loading (\d+)$", re.MULTILINE)
_LOGGED_CAUSE = re.compile(r"\bError: (.+)")
_LOADED_BY = re.compile(r"all loaded, by HIP (\d+)\.(\d+)")


@dataclass(frozen=True)
class BundleToLoad:
    """A bundle's place in a file, and the kernels that must be found in it."""

    file: str
    offset: int
    size: int
    kernels: Sequence[str]


@dataclass(frozen=True)
class LoadResult:
    """How the runtime took a list of bundles."""

    ran: Ran
    hip: tuple[int, int] | None
    """The version of the runtime, if it loaded them all."""
    culprit: str | None
    """The file that it refused, or crashed on."""

    @property
    def reason(self) -> str:
        """Why they were not all loaded, in the runtime's own words."""
        logged = _LOGGED_CAUSE.search(self.ran.stderr)
        return f"{self.ran.detail} ({cleaned_output(logged[1])})" if logged else self.ran.detail


@dataclass(frozen=True)
class CodeLoader:
    """A runtime, and the driver that shows it virtual GPUs."""

    machine: Machine
    runtime: Runtime
    driver: Path

    def load(self, gpu: Target, bundles: Sequence[BundleToLoad]) -> LoadResult:
        """Load these bundles on one GPU, and look their kernels up."""
        machine, folder = self.machine, self.machine.new_folder()
        work = folder / "bundles.json"
        work.write_text(json.dumps([asdict(bundle) for bundle in bundles]))
        loader, variables = launch_on([gpu], self.runtime, self.driver, folder, machine.variables)
        python, script = machine.script("load_code.py")
        ran = machine.run(
            [*loader, python, "-S", script, str(self.runtime.hip_library), work],
            {
                **dict.fromkeys([*OF_REAL_GPUS, OVERRIDE_VARIABLE]),
                **variables,
                "AMD_LOG_LEVEL": "1",
            },
        )
        if ran.status == "passed" and (version := _LOADED_BY.search(ran.stdout)):
            return LoadResult(ran, (int(version[1]), int(version[2])), None)
        reached = _LOADING.findall(ran.stdout)
        return LoadResult(ran, None, bundles[int(reached[-1])].file if reached else None)

    def load_sample(self, gpu: Target, code: Target, *, is_sound: bool = True) -> LoadResult:
        """Load a code object of hipbuild's own, to see whether the runtime can be believed."""
        file, content = self.machine.new_folder() / "sample", sample_code(code, is_sound=is_sound)
        file.write_bytes(content)
        return self.load(gpu, [BundleToLoad(str(file), 0, len(content), [SAMPLE_KERNEL])])
