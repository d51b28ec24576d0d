"""Compile and link a tiny kernel, so that a broken toolchain fails early with a clear error."""

import os
import re
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

from hipbuild.base import events, process
from hipbuild.base.errors import HipbuildError, InputError, MissingError
from hipbuild.base.value_cache import ValueCache
from hipbuild.gpu.targets.catalog import is_listed
from hipbuild.gpu.targets.target import Target
from hipbuild.rocm.toolchain.host import Host
from hipbuild.rocm.toolchain.model import Toolchain

_KERNEL = """\
#include <cmath>
#include <hip/hip_runtime.h>
static_assert(HIP_VERSION_MAJOR == EXPECTED_MAJOR && HIP_VERSION_MINOR == EXPECTED_MINOR,
              "another ROCm's headers come first");
__global__ void wave(float* x) { x[threadIdx.x] = sinf(x[threadIdx.x]); }
int main() { wave<<<1, 1>>>(nullptr); }
"""

_UNKNOWN_TARGET = re.compile(
    r"(?:invalid target ID|unsupported HIP gpu architecture:?) '?([\w:+-]+)"
)


def run_self_test(
    toolchain: Toolchain,
    host: Host,
    targets: Sequence[Target],
    variables: Mapping[str, str],
    value_cache: ValueCache | None,
) -> None:
    """Raise unless the toolchain can build a test kernel and supports every target.

    Only success is cached, because the user may fix a failure.
    """
    command = [
        str(toolchain.clang),
        *toolchain.hip_flags(host),
        f"-DEXPECTED_MAJOR={toolchain.hip.major}",
        f"-DEXPECTED_MINOR={toolchain.hip.minor}",
    ]
    parts = (toolchain.clang, toolchain.device_libs / "ocml.bc", host.cxx)
    times = [part.stat().st_mtime_ns for part in parts]
    key = (command, variables, host.identity, times)
    for_targets = [f"--offload-arch={target}" for target in targets]
    if value_cache and value_cache.get(for_targets, *key):
        return

    with events.task("testing the toolchain"):
        # Without HIP's headers, trying a target takes a tenth of the time.
        _compile(toolchain, "", [*command, *for_targets, "-nogpuinc", "-c"], variables)
        if not (value_cache and value_cache.get("kernel", *key)):
            _compile(toolchain, _KERNEL, [*command, *for_targets[:1], "--hip-link"], variables)
    if value_cache:
        value_cache.put("kernel", *key, value="passed")
        value_cache.put(for_targets, *key, value="passed")


def _compile(
    toolchain: Toolchain, source: str, command: list[str], variables: Mapping[str, str]
) -> None:
    with tempfile.TemporaryDirectory() as directory:
        Path(directory, "kernel.hip").write_text(source)
        environment = {"PATH": os.environ.get("PATH", os.defpath), "TMPDIR": directory, **variables}
        arguments = [*command, "-O1", "-x", "hip", "kernel.hip", "-o", "kernel"]
        result = process.run(arguments, cwd=Path(directory), env=environment)
    if not result.ok:
        raise _diagnosis(toolchain, result.stderr)


def _diagnosis(toolchain: Toolchain, output: str) -> HipbuildError:
    from hipbuild.gpu.targets.hints import suggest_target
    from hipbuild.rocm.explain.explanation import explain_text

    if unknown := _UNKNOWN_TARGET.search(output):
        message = f"the compiler of ROCm {toolchain.rocm} does not support the target {unknown[1]}"
        if not is_listed(Target.from_id(unknown[1]).processor):
            return InputError("bad-target", message, hint=suggest_target(unknown[1]))
        return MissingError("unknown-target", message, hint="specify a newer ROCm with --rocm")

    lines = output.splitlines()
    hints = (cause.cure for cause in explain_text(output, is_own_build=True).causes)
    return MissingError(
        "broken-toolchain",
        f"the ROCm at {toolchain.root} cannot build a test kernel",
        detail="\n".join(([line for line in lines if "error" in line] or lines)[:5]),
        hint=next(hints, "repair that ROCm, or specify another with --rocm"),
    )
