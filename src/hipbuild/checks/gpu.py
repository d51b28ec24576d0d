"""The checks that run on one GPU.

The probe comes first, as the control. Only what fails on every GPU that passed it, with nothing
else in the way, is held against the artifact.
"""

import json
from dataclasses import dataclass

import msgspec

from hipbuild.binaries.bundle import SPIRV
from hipbuild.checks.artifact import OpenArtifact
from hipbuild.checks.libraries import check_libraries, check_load
from hipbuild.checks.loading import Loading
from hipbuild.checks.probe import Gpu, Probe, Seat
from hipbuild.checks.result import GEMM, GPU_CODE, PROBE, Check, has_failed
from hipbuild.gfx.compatibility import code_for
from hipbuild.runtime.rocblas import rocblas_gaps, uses_rocblas


@dataclass(frozen=True)
class GpuTrial:
    """What a check is given if it needs a GPU."""

    loading: Loading
    """Its earlier results are those on this GPU."""
    probe: Probe
    seat: Seat
    hip: tuple[int, int]
    """The version of the runtime."""
    found: list[Gpu]
    """The probe adds what it learns of the GPU."""

    @property
    def obstacle(self) -> str | None:
        """Why no further check can run on this GPU."""
        reasons = {PROBE: "the probe failed there", GPU_CODE: "its code does not load there"}
        unpassed = (check.name for check in self.loading.earlier if check.status != "passed")
        return next((reasons[name] for name in unpassed if name in reasons), None)

    @property
    def is_fair(self) -> bool:
        """Whether nothing but the artifact could explain a failure on this GPU."""
        return not (self.seat.override or has_failed(GEMM, self.loading.earlier))


def check_probe(trial: GpuTrial) -> Check:
    """Run kernels with known answers, to see that the GPU and its runtime work."""
    control, gpu = trial.probe.self_test(trial.seat)
    if gpu:
        trial.found.append(gpu)
    return control


def check_gemm(trial: GpuTrial) -> Check:
    """Multiply two matrices with rocBLAS."""
    return trial.probe.gemm(trial.seat)


def check_gpu_code(trial: GpuTrial) -> Check:
    """Have the runtime load the artifact's code, and find each kernel in it."""
    artifact = trial.loading.artifact
    code = _load_code(artifact, trial.probe, trial.seat)
    built_with = artifact.build.hip if artifact.build else None
    if not built_with:
        return code
    # An older runtime may refuse sound code, and one of another major is never given it.
    is_new_enough = code.status == "passed" or trial.hip >= built_with
    can_judge = trial.hip[0] == built_with[0] and is_new_enough
    return msgspec.structs.replace(code, decisive=code.decisive and can_judge)


def what_the_machine_lacks(trial: GpuTrial) -> str | None:
    """Return why the recipe's own checks cannot run on this GPU's machine, if they cannot."""
    artifact = trial.loading.artifact
    if uses_rocblas(artifact.needs.libraries):
        for gap in rocblas_gaps(trial.probe.runtime, [trial.seat.gpu]):
            return gap
    if artifact.linked and (libraries := check_libraries(trial.loading)).status != "passed":
        return libraries.detail
    load = check_load(trial.loading)
    return load.detail if load.status == "failed" or load.transient else None


def _load_code(artifact: OpenArtifact, probe: Probe, seat: Seat) -> Check:
    """The runtime is given each bundle whole, so that it chooses the code by its own rules."""
    work = []
    for binary in artifact.in_use:
        for bundle in binary.bundles:
            chosen = code_for(seat.gpu, bundle.targets)[:1]
            if chosen or SPIRV in bundle.targets or not binary.is_loose:
                kernels = [
                    k.name for c in bundle.code_objects if c.target in chosen for k in c.kernels
                ]
                place = {"file": binary.name, "offset": bundle.offset, "size": bundle.size}
                work.append({**place, "kernels": kernels})
    plan = probe.machine.new_folder() / "bundles.json"
    plan.write_text(json.dumps({"root": str(artifact.root), "bundles": work}))
    ran = probe.run("load", seat, plan)
    target, has_run = str(seat.target), ran.status != "not-run"
    return ran.excused(GPU_CODE, target) or Check(
        GPU_CODE, ran.status, ran.detail, target, decisive=has_run
    )
