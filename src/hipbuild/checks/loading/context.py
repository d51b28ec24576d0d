"""The input of the checks that load an artifact."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from hipbuild.checks.artifact import OpenArtifact
from hipbuild.checks.machine import Machine
from hipbuild.checks.options import CheckOptions
from hipbuild.checks.process_result import CheckProcessResult
from hipbuild.checks.result import CODE_FORMAT, Check, has_failed, result_of
from hipbuild.gpu.targets.target import Target
from hipbuild.rocm.runtime.find import torch_runtime
from hipbuild.rocm.runtime.model import Runtime, RuntimeEnvironment

INCOMPATIBLE_PYTHON = "the wheel is not compatible with this Python"

# At this level, HIP logs the result of every call. That reveals a missing GPU even if the program
# only crashes or raises an unrelated exception.
_LOG_HIP_CALLS = {"AMD_LOG_LEVEL": "3"}
_HIP_LOG_LINE = re.compile(r"^:\d:\S+ *:\d+ *: .*\n?", re.MULTILINE)
_NO_COMPATIBLE_GPU = re.compile(
    r"hipError(NoDevice|InvalidDevice|NoBinaryForGpu|InvalidImage|InsufficientDriver)"
)
_NO_RUNTIME = Runtime(title="", directories=(), is_users=False)


@dataclass(frozen=True)
class Loading:
    """The input of a check that loads an artifact: the Python, ROCm and machine to load it with."""

    artifact: OpenArtifact
    environment: RuntimeEnvironment
    machine: Machine
    options: CheckOptions
    requested_gpus: Sequence[Target] = ()
    """The GPUs to check for. If empty, all of the artifact's targets are checked."""
    earlier: Sequence[Check] = ()
    """The results of the checks that have already run."""

    @property
    def is_python_compatible(self) -> bool:
        """False if the artifact is a wheel that the environment's Python cannot install."""
        return not self.artifact.wheel or self.artifact.wheel.is_compatible_with(
            self.environment.python
        )

    def run_script(
        self, name: str, arguments: Sequence[str | Path], variables: Mapping[str, str]
    ) -> CheckProcessResult:
        """Run a script from `checks/remote/`, removing HIP's log lines from the result's stderr.

        If the ROCm runtime is the user's own, the script gets no additional library paths. It must
        find ROCm in the same way as the user's programs.
        """
        if self.finds_rocm_unaided:
            self._link_torch_packages()
        loader, for_loading = ([], {}) if self.finds_rocm_unaided else self.launch()
        command = [*loader, *self.machine.script(name), *arguments]
        ran = self.machine.run(command, {**for_loading, **_LOG_HIP_CALLS, **variables})
        log = "".join(_HIP_LOG_LINE.findall(ran.stderr))
        own_errors = _HIP_LOG_LINE.sub("", ran.stderr)
        return replace(ran, stderr=own_errors, wanted_a_gpu=bool(_NO_COMPATIBLE_GPU.search(log)))

    @property
    def finds_rocm_unaided(self) -> bool:
        """Whether test programs must find ROCm without extra library paths, as the user's do.

        This is False when the artifact is loaded with the libraries of a build toolchain.
        """
        runtime = self.environment.loads_under
        return not (runtime and runtime.toolchain)

    @property
    def depends_on_torchs_import(self) -> bool:
        """Whether importing torch first affects how the artifact loads."""
        torch, needs = self.environment.python.torch, self.artifact.needs
        shares_rocm = needs.of("rocm") and torch_runtime(torch)
        return bool(self.finds_rocm_unaided and torch and (needs.of("torch") or shares_rocm))

    def _link_torch_packages(self) -> None:
        """Link torch next to an unpacked wheel, as in site-packages: a RUNPATH may point there."""
        torch, root = self.environment.python.torch, self.artifact.root
        if torch and self.artifact.wheel:
            for package in (torch.directory, *torch.sdk_packages):
                with suppress(FileExistsError):
                    (root / package.name).symlink_to(package)

    @property
    def under(self) -> str:
        """Text such as ", under ROCm 7.2", for a result to say which ROCm loaded the artifact."""
        runtime = self.environment.loads_under
        if runtime and not runtime.is_users:
            return f", under {runtime}, because neither torch nor the system has a suitable ROCm"
        return f", under {runtime}" if runtime else ""

    def launch(self) -> tuple[list[str], dict[str, str]]:
        """Return a command prefix and environment that let a program find ROCm and torch."""
        torch, needs = self.environment.python.torch, self.artifact.needs
        torch_directories = torch.rocm_dirs if torch and needs.of("torch") else ()
        runtime = self.environment.loads_under or _NO_RUNTIME
        return runtime.launch(self.machine.variables, needs.of("rocm"), torch_directories)


def obstacle_to_running(artifact: OpenArtifact, earlier: Sequence[Check]) -> str | None:
    """Return why the artifact's code should not be run, based on earlier results, or None."""
    if has_failed("torch", earlier):
        return "the artifact is not compatible with this torch"
    if has_failed(CODE_FORMAT, earlier):
        return "this HIP runtime cannot load the artifact's device code"
    libraries, load = result_of("libraries", earlier), result_of("load", earlier)
    if not (artifact.linked and libraries and load):
        return None
    is_loaded = libraries.status == "passed" and load.status != "failed" and not load.transient
    return None if is_loaded else "the artifact does not load on this machine"
