"""The results of a build's checks: whether the recorded ones still hold, and what they mean."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from hipbuild.builder import Plan
from hipbuild.checks import Check, failures
from hipbuild.config import Settings
from hipbuild.documents import digest_of
from hipbuild.errors import CheckError
from hipbuild.gfx import find_devices
from hipbuild.jobs.verdicts import GpuPolicy, error_for, gpu_required_error
from hipbuild.toolchain import glibc_version, machine_runtime
from hipbuild.version import __version__
from hipbuild.wheelhouse import Manifest, Wheelhouse, filled_in, standing_results

_GPU_DEVICES = ("/dev/kfd", "/dev/dxg")


@dataclass(frozen=True)
class BuildChecks:
    plan: Plan
    settings: Settings
    gpu: GpuPolicy | None
    """None for the probe's own build."""

    @cached_property
    def context(self) -> str:
        """Changes when a check could end otherwise than it did."""
        plan, torch = self.plan, self.plan.interpreter.torch
        modules = {module for script in plan.scripts for module in script.imports}
        rocm = machine_runtime(self.settings.runtime_paths)
        library = rocm.hip_library if rocm else None
        return digest_of(
            {
                "hipbuild": __version__,
                "targets": plan.targets,
                "python": plan.interpreter.abi,
                "torch": torch and (torch.version, torch.hip),
                "scripts": plan.scripts,
                "modules": sorted(filter(plan.interpreter.seems_to_have, modules)),
                "max-glibc": self.settings.max_glibc,
                "libc": glibc_version(),
                "rocm": ascii(library.resolve()) if library else None,
                "gpus": any(os.access(device, os.W_OK) for device in _GPU_DEVICES)
                and sorted({device.effective for device in find_devices()}),
            }
        )

    def of_known(self, manifest: Manifest, house: Wheelhouse) -> list[Check]:
        """The recorded results if they still hold, else new ones."""
        plan, runs = self.plan, house.runs_of(manifest)
        torch = plan.interpreter.torch.version if plan.interpreter.torch else None
        alike = [run for run in runs if run.checked_torch == torch or not plan.scripts]
        known = standing_results(alike, plan.scripts) if alike else []
        same = [run.checks for run in runs if run.context == self.context]
        if same and runs[-1].check_scripts == plan.scripts:
            checks = filled_in(same[-1], known, plan.targets)
            if not (failures(checks) or self._may_run_now(checks) or self._wants_a_gpu(checks)):
                return checks
        from hipbuild.jobs.admission import Admission

        checks = Admission(plan, self.settings, self.gpu).again(manifest, house, self.context)
        return filled_in(checks, known, plan.targets)

    def errors(self, checks: Sequence[Check], file_name: str) -> list[CheckError]:
        errors = [error_for(checks, f"{file_name} is stored, but failed a check")]
        if self.gpu and self.gpu.is_required and not failures(checks):
            errors.append(gpu_required_error(checks, self._gpu_names, file_name, every_target=True))
        return list(filter(None, errors))

    @property
    def _gpu_names(self) -> list[str]:
        from hipbuild.checks import gpu_check_names

        return gpu_check_names(self.plan.scripts, has_code=bool(self.plan.rocm))

    def _may_run_now(self, checks: Sequence[Check]) -> bool:
        missing = [check.missing_module for check in checks if check.missing_module]
        is_installed = any(map(self.plan.interpreter.seems_to_have, missing))
        return is_installed or any(check.transient for check in checks)

    def _wants_a_gpu(self, checks: Sequence[Check]) -> bool:
        if not (self.gpu and (self.gpu.is_required or self.settings.runner)):
            return False
        from hipbuild.checks import unproven

        return bool(unproven(checks, self._gpu_names, every_target=True))
