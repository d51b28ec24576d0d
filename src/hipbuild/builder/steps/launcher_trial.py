"""Hold a toolchain's split compile against its whole one, before the launcher may split."""

import os
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from elftools.elf.elffile import ELFFile
from elftools.elf.sections import SymbolTableSection

from hipbuild.base import events, process
from hipbuild.builder.launcher.setup import Setup
from hipbuild.builder.steps.launching import Launcher

_HEADER = """\
#pragma once
#define __global__ __attribute__((global))
struct dim3 { unsigned x, y, z; dim3(unsigned x = 1) : x(x), y(1), z(1) {} };
extern "C" int hipLaunchKernel(const void*, dim3, dim3, void**, unsigned long, void*);
extern "C" int __hipPushCallConfiguration(dim3, dim3, unsigned long = 0, void* = 0);
template <class T> __global__ void fill(T* x, T value) { *x = value * sizeof(__FILE__); }
"""
_SOURCE = """\
#include "first.h"
#ifdef __gfx1030__
#include "device.h"
#endif
__attribute__((device)) int scale = 3;
static __global__ void twice(int* x) { *x *= scale; }
void launch(int* x) { twice<<<1, 1>>>(x); fill<<<1, 1>>>(x, 2); }
"""
# Their wavefronts differ, which older compilers let the host pass see.
_TARGETS = ("--offload-arch=gfx90a", "--offload-arch=gfx1030")


def fault_of_splitting(install: Callable[[Path], Launcher], flags: list[str]) -> str | None:
    """Return why this toolchain's compiles must not be split, or None if they may be.

    `install` sets a launcher up in a folder, to precompile first.h there.
    """
    with events.task("testing the launcher"), tempfile.TemporaryDirectory() as scratch:
        launcher = install(Path(scratch).resolve())
        try:
            return _Trial(launcher, flags).fault()
        except _StepError as error:
            return str(error)


class _StepError(Exception):
    pass


@dataclass(frozen=True)
class _Trial:
    launcher: Launcher
    flags: list[str]

    def fault(self) -> str | None:
        setup = self.launcher.setup
        Path(setup.workspace, "first.h").write_text(_HEADER)
        Path(setup.workspace, "trial.hip").write_text(_SOURCE)
        first, second = self._library(setup, 1), self._library(setup, 2)
        if any(line.startswith("whole") for line in self.launcher.journal()):
            return "it compiles in other steps than the known ones"
        if first == second:
            return "a changed header went unnoticed"
        # A comment must cost only a front half, and that too must give the right code.
        again = self._library(setup, 2, "// A comment.")
        if not second == again == self._library(setup._replace(split=False), 2):
            return "the code is not that of a whole compile"
        if setup.ccache and not any(line.startswith("parsed") for line in self.launcher.journal()):
            return "its passes cannot be run in halves"
        host = ("--offload-host-only", "-E", "-dM", "-cuid=trial", "trial.hip")
        if len({self._clang(target, *host) for target in _TARGETS}) > 1:
            return "its host pass sees the target"
        return None

    def _library(self, setup: Setup, value: int, comment: str = "") -> object:
        setup.write()
        header = Path(setup.workspace, "device.h")
        header.write_text(f"__global__ void only(int* x) {{ *x = {value}; }}\n{comment}")
        self._clang(*_TARGETS, "-c", "trial.hip", "-o", "trial.o")
        self._clang("-shared", "-nostdlib", "trial.o", "-o", "trial.so")
        return _contents(Path(setup.workspace, "trial.so"))

    def _clang(self, *words: str) -> str:
        command = [str(self.launcher.clang), *self.flags, "-nogpuinc", "-O2", "-fPIC", *words]
        variables = {k: v for k, v in os.environ.items() if k in ("PATH", "LD_LIBRARY_PATH")}
        result = process.run(command, cwd=Path(self.launcher.setup.workspace), env=variables)
        if not result.ok:
            raise _StepError(result.stderr.strip().rpartition("\n")[2])
        return result.stdout


def _contents(library: Path) -> tuple[bytes, set[tuple[str, int]]]:
    """Return the device code, and the host's functions and undefined symbols without places."""
    with library.open("rb") as file:
        sections = list(ELFFile(file).iter_sections())
        tables = (each for each in sections if isinstance(each, SymbolTableSection))
        symbols = [symbol for table in tables for symbol in table.iter_symbols()]
        device_code = b"".join(each.data() for each in sections if each.name == ".hip_fatbin")
    host_symbols = {
        (symbol.name, symbol["st_size"])
        for symbol in symbols
        if symbol["st_info"]["type"] == "STT_FUNC" or symbol["st_shndx"] == "SHN_UNDEF"
    }
    return device_code, host_symbols
