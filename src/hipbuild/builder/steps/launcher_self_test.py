"""Test that splitting a HIP compile into host and device passes does not change its output.

The test builds a library of several files for two targets, edits a header, and builds it again,
both split and unsplit. The files do not include HIP's headers, since parsing those would take most
of the time.
"""

import os
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from hipbuild.base import events, process
from hipbuild.builder.steps.launching import Launcher

# Increase this when the self-test gets stricter, so that every toolchain is tested again.
REVISION = 3

_HEADER = """\
#pragma once
#define __global__ __attribute__((global))
#define __device__ __attribute__((device))
struct dim3 { unsigned x, y, z; dim3(unsigned x = 1) : x(x), y(1), z(1) {} };
extern "C" int hipLaunchKernel(const void*, dim3, dim3, void**, unsigned long, void*);
extern "C" int __hipPushCallConfiguration(dim3, dim3, unsigned long = 0, void* = 0);
extern "C" __device__ float __ocml_exp_f32(float);
template <class F> __global__ void apply(float* x, F f) { *x = f(*x) * sizeof(__FILE__); }
"""
# Two files contain this text, so every name except NAME is defined twice.
_KERNELS = """\
#include "first.h"
#ifdef __gfx1030__
#include "device.h"
#endif
static __device__ float scale = sizeof(__FILE__);
static __device__ __attribute__((noinline)) float grow(float x) { return __ocml_exp_f32(x); }
static __global__ void twice(float* x) { *x = grow(*x) * scale; }
void* NAME(float* x) {
  twice<<<1, 1>>>(x);
  apply<<<1, 1>>>(x, [] __device__(float y) { return y + 1; });
  return &scale;
}
"""
_HOST_ONLY = """\
#ifdef __AMDGCN_WAVEFRONT_SIZE__
int wavefront = __AMDGCN_WAVEFRONT_SIZE__;
#endif
int has_no_device_code() { return 1; }
"""
_FILES = {
    "first.h": _HEADER,
    "trial.hip": _KERNELS.replace("NAME", "one"),
    "other.hip": _KERNELS.replace("NAME", "other").replace('#include "device.h"', ""),
    "host.hip": _HOST_ONLY,
}
_SOURCES = ("trial.hip", "other.hip", "host.hip")
_EDITED_KERNEL = "__global__ void only(int* x) {{ *x = {}; }}\n"
# These have different wavefront sizes, which older compilers expose to the host pass.
_TARGETS = ("--offload-arch=gfx90a", "--offload-arch=gfx1030")


def reason_not_to_split(install: Callable[[Path], Launcher], flags: list[str]) -> str | None:
    """Return why this toolchain's compiles must not be split, or None if the self-test succeeds.

    `install` is a function that sets up a launcher in a given directory, configured to precompile
    the header first.h.
    """
    with events.task("setting up the compiler cache"), tempfile.TemporaryDirectory() as temporary:
        directory = Path(temporary).resolve()
        for name, text in _FILES.items():
            (directory / name).write_text(text)
        try:
            return _SelfTest(install(directory), directory, flags).problem()
        except _StepError as error:
            return f"a test build failed: {error}"


class _StepError(Exception):
    pass


@dataclass(frozen=True)
class _SelfTest:
    launcher: Launcher
    directory: Path
    flags: list[str]

    def problem(self) -> str | None:
        setup = self.launcher.setup
        header = self.directory / "device.h"
        header.write_text(_EDITED_KERNEL.format(1))
        self._build(*_SOURCES)
        if self._has_recorded("whole"):
            return "clang runs unexpected subcommands"

        header.write_text(_EDITED_KERNEL.format(2))
        edited = self._build("trial.hip")
        # After adding a comment, only the front half may run, and the code must still be correct.
        header.write_text(_EDITED_KERNEL.format(2) + "// A comment.")
        commented = self._build("trial.hip")

        setup._replace(split=False).write()
        if not edited == commented == self._build(*_SOURCES):
            return "split and unsplit compiles produce different code"
        if setup.ccache and not self._has_recorded("parsed"):
            return "clang cannot compile a pass from its saved IR"

        macros = ("--offload-host-only", "-E", "-dM", "-cuid=trial", "trial.hip")
        if len({self._clang(target, *macros) for target in _TARGETS}) > 1:
            return "the host pass depends on the GPU target"
        return None

    def _has_recorded(self, outcome: str) -> bool:
        return any(line.startswith(outcome) for line in self.launcher.journal())

    def _build(self, *sources: str) -> bytes:
        """Compile `sources`, link the objects of all files, and return the library."""
        for source in sources:
            self._clang(*_TARGETS, "-c", source, "-o", f"{source}.o")
        objects = (f"{source}.o" for source in _SOURCES)
        self._clang("-shared", "-nostdlib", *objects, "-o", "trial.so")
        return (self.directory / "trial.so").read_bytes()

    def _clang(self, *arguments: str) -> str:
        command = [str(self.launcher.clang), *self.flags, "-nogpuinc", "-O2", "-fPIC", "-w"]
        variables = {k: v for k, v in os.environ.items() if k in ("PATH", "LD_LIBRARY_PATH")}
        result = process.run([*command, *arguments], cwd=self.directory, env=variables)
        if not result.ok:
            raise _StepError(result.stderr.strip().partition("\n")[0])
        return result.stdout
