"""What a check is given if it needs a Python and a ROCm."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from hipbuild.checks.artifact import OpenArtifact
from hipbuild.checks.machine import Machine
from hipbuild.checks.options import CheckOptions
from hipbuild.checks.ran import Ran
from hipbuild.checks.result import CODE_FORMAT, Check, has_failed, result_of
from hipbuild.gpu.targets.target import Target
from hipbuild.rocm.runtime.find import torch_runtime
from hipbuild.rocm.runtime.model import Runtime, RuntimeEnvironment

FOR_ANOTHER_PYTHON = "the wheel is not for this Python"

# At this level HIP logs the result of each call, which tells what a crash or an exception does not.
_LOG_HIP_CALLS = {"AMD_LOG_LEVEL": "3"}
_HIP_LOG_LINE = re.compile(r"^:\d:\S+ *:\d+ *: .*\n?", re.MULTILINE)
_NO_FITTING_GPU = re.compile(
    r"hipError(NoDevice|InvalidDevice|NoBinaryForGpu|InvalidImage|InsufficientDriver)"
)
_NO_RUNTIME = Runtime(title="", folders=(), is_users=False)


@dataclass(frozen=True)
class Loading:
    """An artifact, the environment that it is held against, and a machine to run programs on."""

    artifact: OpenArtifact
    environment: RuntimeEnvironment
    machine: Machine
    options: CheckOptions
    asked: Sequence[Target] = ()
    """The GPUs that it is to run on. Empty for all that it has code for."""
    earlier: Sequence[Check] = ()

    @property
    def suits_python(self) -> bool:
        """Whether the environment's Python can install the artifact, if that is a wheel."""
        return not self.artifact.wheel or self.artifact.wheel.suits(self.environment.python)

    def run_script(
        self, name: str, arguments: Sequence[str | Path], variables: Mapping[str, str]
    ) -> Ran:
        """Run one of hipbuild's scripts. It gets help to load only where the user's would too."""
        if self.is_as_the_users:
            self._link_neighbours()
        loader, for_loading = ([], {}) if self.is_as_the_users else self.launch()
        command = [*loader, *self.machine.script(name), *arguments]
        ran = self.machine.run(command, {**for_loading, **_LOG_HIP_CALLS, **variables})
        log = "".join(_HIP_LOG_LINE.findall(ran.stderr))
        own_errors = _HIP_LOG_LINE.sub("", ran.stderr)
        return replace(ran, stderr=own_errors, wanted_a_gpu=bool(_NO_FITTING_GPU.search(log)))

    @property
    def is_as_the_users(self) -> bool:
        """Whether a program finds the ROCm by itself or through torch, as its user's would."""
        runtime = self.environment.loads_under
        return not (runtime and runtime.toolchain)

    @property
    def depends_on_torchs_import(self) -> bool:
        """Whether it matters for the artifact if torch has been imported."""
        torch, needs = self.environment.python.torch, self.artifact.needs
        shares_rocm = needs.of("rocm") and torch_runtime(torch)
        return bool(self.is_as_the_users and torch and (needs.of("torch") or shares_rocm))

    def _link_neighbours(self) -> None:
        """Put torch beside an unpacked wheel, as it is once installed: a RUNPATH may lead there."""
        torch, root = self.environment.python.torch, self.artifact.root
        if torch and self.artifact.wheel:
            for package in (torch.folder, *torch.sdk_packages):
                with suppress(FileExistsError):
                    (root / package.name).symlink_to(package)

    @property
    def under(self) -> str:
        """The end of a detail, which names the ROCm that the artifact was loaded with."""
        runtime = self.environment.loads_under
        if runtime and not runtime.is_users:
            return f", under {runtime}, which stands in for the user's"
        return f", under {runtime}" if runtime else ""

    def launch(self) -> tuple[list[str], dict[str, str]]:
        """Return the loader and the variables that show the libraries which torch would load."""
        torch, needs = self.environment.python.torch, self.artifact.needs
        more = torch.rocm_folders if torch and needs.of("torch") else ()
        runtime = self.environment.loads_under or _NO_RUNTIME
        return runtime.launch(self.machine.variables, needs.of("rocm"), more)


def obstacle_to_running(artifact: OpenArtifact, earlier: Sequence[Check]) -> str | None:
    """Return why running the artifact's code here would prove nothing, as earlier checks show."""
    if has_failed("torch", earlier):
        return "it does not fit this torch"
    if has_failed(CODE_FORMAT, earlier):
        return "this HIP runtime cannot load its device code"
    libraries, load = result_of("libraries", earlier), result_of("load", earlier)
    if not (artifact.linked and libraries and load):
        return None
    is_loaded = libraries.status == "passed" and load.status != "failed" and not load.transient
    return None if is_loaded else "the artifact does not load here"
