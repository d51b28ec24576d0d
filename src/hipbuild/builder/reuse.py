"""Handle a cache hit: the artifact is stored, and its check results are still valid.

A repeated command runs only this module. To keep that fast, it does not import steps or checks.
"""

import os
from collections.abc import Sequence

from hipbuild.base.records import digest_of
from hipbuild.builder.job import Job
from hipbuild.builder.lookup import look_up_offline
from hipbuild.builder.plan.model import Plan
from hipbuild.builder.publish import publish
from hipbuild.builder.report import BuildResult
from hipbuild.checks.result import Check
from hipbuild.gpu.targets.detection.choice import find_devices
from hipbuild.rocm.runtime.find import machine_runtime
from hipbuild.rocm.toolchain.host import glibc_version
from hipbuild.version import __version__
from hipbuild.wheelhouse.manifest import Manifest
from hipbuild.wheelhouse.results import Verification, filled_in, merged_results

_GPU_DEVICES = ("/dev/kfd", "/dev/dxg")


def reuse(job: Job) -> BuildResult | None:
    """Publish a job's existing artifact. Return None if it must be built or checked first."""
    manifest = None if job.wants_gpu else look_up_offline(job)
    results = current_results(job, manifest) if manifest else None
    if manifest is None or results is None:
        return None
    return publish(job, manifest, results, cached=True)


def current_results(job: Job, manifest: Manifest) -> list[Check] | None:
    """Return the recorded check results of an artifact, or None if the checks must run again."""
    if job.settings.value_cache.sha256_of(job.wheelhouse.path_of(manifest)) != manifest.sha256:
        job.wheelhouse.check_intact(manifest)
    runs, context = job.wheelhouse.runs_of(manifest), context_of(job)
    local_results = [run.checks for run in runs if run.context == context]
    if not local_results or runs[-1].check_scripts != job.plan.scripts:
        return None
    results = with_recorded_results(local_results[-1], runs, job.plan)
    if any(check.status == "failed" or check.transient for check in results):
        return None
    missing = [check.missing_module for check in results if check.missing_module]
    return None if any(map(job.plan.machine.python.seems_to_have, missing)) else results


def with_recorded_results(
    results: Sequence[Check], runs: Sequence[Manifest | Verification], plan: Plan
) -> list[Check]:
    """Return `results`, with checks that did not run filled in from the recorded `runs`.

    For example, a machine without a GPU reports the results that a GPU node recorded earlier.
    """
    torch = plan.machine.python.torch
    torch_version = torch.version if torch else None
    comparable_runs = [
        run for run in runs if run.checked_torch == torch_version or not plan.scripts
    ]
    other_results = merged_results(comparable_runs, plan.scripts) if comparable_runs else []
    return filled_in(results, other_results, plan.targets)


def context_of(job: Job) -> str:
    """Return a hash of everything outside the artifact that can change a check's result."""
    plan, python = job.plan, job.plan.machine.python
    modules = {module for script in plan.scripts for module in script.imports}
    rocm = machine_runtime(job.settings.runtime_paths)
    library = rocm.hip_library if rocm else None
    has_gpus = any(os.access(device, os.W_OK) for device in _GPU_DEVICES)
    return digest_of(
        {
            "hipbuild": __version__,
            "targets": plan.targets,
            "python": python.abi,
            "torch": (python.torch.version, python.torch.hip) if python.torch else None,
            "scripts": plan.scripts,
            "modules": sorted(filter(python.seems_to_have, modules)),
            "max-glibc": job.settings.max_glibc,
            "virtual-gpu": job.settings.virtual_gpu,
            "libc": glibc_version(),
            "rocm": ascii(library.resolve()) if library else None,
            "gpus": sorted({gpu.effective for gpu in find_devices()}) if has_gpus else False,
        }
    )
