"""The checks that run on a single GPU.

hipbuild's own test program, the probe, runs first to show that the GPU itself works. A later
failure is blamed on the build only if the error points to its code, and it happens on every GPU of
the same model that passed the probe.
"""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import msgspec

from hipbuild.checks.artifact import OpenArtifact
from hipbuild.checks.gpu.discovery import Gpu, GpuAssignment, printed
from hipbuild.checks.loading.context import Loading
from hipbuild.checks.loading.libraries import check_libraries
from hipbuild.checks.loading.load import check_load
from hipbuild.checks.process_result import CheckProcessResult
from hipbuild.checks.result import GEMM, GPU_CODE, PROBE, Check, has_failed
from hipbuild.gpu.binaries.bundle import SPIRV
from hipbuild.gpu.targets.compatibility import code_for
from hipbuild.gpu.targets.target import Target
from hipbuild.rocm.runtime.model import Runtime
from hipbuild.rocm.runtime.rccl import rccl_gap
from hipbuild.rocm.runtime.rocblas import ROCBLAS, rocblas_gaps, rocblas_processors, uses_rocblas

# The hipGetErrorString messages that point to the device code rather than to the machine.
_CODE_ERRORS = (
    "no kernel image is available",
    "device kernel image is invalid",
    "invalid kernel file",
    "named symbol not found",
)


@dataclass(frozen=True)
class GpuContext:
    """The input of a check that needs a GPU."""

    loading: Loading
    """The artifact and the machine. Its `earlier` results are only those from this GPU."""
    probe: OpenArtifact
    runtime: Runtime
    assignment: GpuAssignment
    hip: tuple[int, int]
    """The HIP version of `runtime`."""
    found: list[Gpu]
    """An output list, to which `check_probe` appends the properties of the GPU."""

    @property
    def obstacle(self) -> str | None:
        """The reason to skip the remaining checks on this GPU, if there is one."""
        reasons = {
            PROBE: "the probe failed on this GPU",
            GPU_CODE: "the code failed to load on this GPU",
        }
        not_passed = (check.name for check in self.loading.earlier if check.status != "passed")
        return next((reasons[name] for name in not_passed if name in reasons), None)

    @property
    def is_fair(self) -> bool:
        """Whether a failure on this GPU can only be caused by the artifact."""
        return not (self.assignment.override or has_failed(GEMM, self.loading.earlier))

    def run_probe(self, step: str, *arguments: Path) -> CheckProcessResult:
        """Run a subcommand of the GPU test program, such as "self-test" or "load", on this GPU."""
        machine = self.loading.machine
        command: list[str | Path] = [machine.python, "-m", "hip_probe", step, "0", *arguments]
        variables = self.assignment.variables(machine) | machine.python_path(self.probe.root)
        needed = self.probe.needs.of("rocm")
        return machine.run(command, variables, under=self.runtime, needed=needed)


def check_probe(context: GpuContext) -> Check:
    """Check that the GPU and its runtime work, by running kernels with known results.

    The kernels cover arithmetic, shared memory, a wavefront reduction and the CUDA compatibility
    layer. Results must be exact.
    """
    process = context.run_probe("self-test")
    detail = process.detail
    if gpu := printed(process, Gpu):
        context.found.append(msgspec.structs.replace(gpu, index=context.assignment.index))
        detail = (
            f"{gpu.name}, {gpu.target}, {gpu.compute_units} compute units, "
            f"wavefront {gpu.wavefront_size}, {gpu.memory_bytes / 2**30:.0f} GiB: {detail}"
        )
    return Check(PROBE, process.status, detail, str(context.assignment.target))


def check_gemm(context: GpuContext) -> Check:
    """Multiply two matrices with `rocblas_sgemm`, if rocBLAS has kernels for the GPU."""
    runtime = context.runtime
    processor = context.assignment.gpu.processor
    target = str(context.assignment.target)
    library = runtime.find(ROCBLAS)
    supported = rocblas_processors(runtime)
    if not library or (supported and processor not in supported):
        missing = f"no rocBLAS kernels for {processor}" if library else "no rocBLAS"
        return Check(GEMM, "not-run", f"{missing} found in {runtime}", target)
    process = context.run_probe("gemm", library)
    return Check(GEMM, process.status, process.detail, target)


def check_gpu_code(context: GpuContext) -> Check:
    """Load each bundle on the GPU and look up each kernel, without launching any.

    If the runtime rejects the code, the build is withdrawn. A crash or a timeout only holds the
    release.
    """
    artifact = context.loading.artifact
    target = str(context.assignment.target)
    plan = context.loading.machine.new_directory() / "bundles.json"
    bundles = list(_bundles_for(context.assignment.gpu, artifact))
    plan.write_text(json.dumps({"root": str(artifact.root), "bundles": bundles}))
    process = context.run_probe("load", plan)
    decisive = _is_evidence(process, context.hip, artifact.build.hip if artifact.build else None)
    return Check(GPU_CODE, process.status, process.detail, target, decisive=decisive)


def _is_evidence(
    load: CheckProcessResult, runtime: tuple[int, int], built_with: tuple[int, int] | None
) -> bool:
    """Return whether the result of loading code on a GPU reflects the build, not the machine.

    `runtime` and `built_with` are the HIP versions of the machine and of the build.
    """
    if built_with and runtime[0] != built_with[0]:
        return False  # The build is not meant for this runtime.
    if load.status == "passed":
        return True
    if built_with and runtime < built_with:
        return False  # An older runtime may refuse valid code.
    return load.exit_status == 1 and any(error in load.detail for error in _CODE_ERRORS)


def missing_requirement(context: GpuContext) -> str | None:
    """Return why the recipe's own checks cannot run on this machine, or None if they can."""
    artifact = context.loading.artifact
    if uses_rocblas(artifact.needs.libraries):
        for gap in rocblas_gaps(context.runtime, [context.assignment.gpu]):
            return gap
    if no_rccl := rccl_gap(artifact.needs, context.runtime, [context.assignment.gpu]):
        return no_rccl
    libraries = check_libraries(context.loading)
    if artifact.linked and libraries.status != "passed":
        return libraries.detail
    load = check_load(context.loading)
    return load.detail if load.status == "failed" or load.transient else None


def _bundles_for(gpu: Target, artifact: OpenArtifact) -> Iterator[dict[str, object]]:
    # Pass complete bundles, so that the runtime selects a code object by its own rules.
    for binary in artifact.in_use:
        registered = () if binary.is_loose else binary.bundles
        for bundle in (*binary.bundles, *binary.embedded):
            chosen = code_for(gpu, bundle.targets)[:1]
            if chosen or SPIRV in bundle.targets or bundle in registered:
                objects = [code for code in bundle.code_objects if code.target in chosen]
                kernels = [kernel.name for code in objects for kernel in code.kernels]
                location = {"file": binary.name, "offset": bundle.offset, "size": bundle.size}
                yield {**location, "kernels": kernels}
