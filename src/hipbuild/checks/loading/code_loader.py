"""Load device code on a virtual GPU, with a real HIP runtime in a separate process."""

import hashlib
import json
import re
import struct
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

import zstandard

from hipbuild.base.errors import MissingError
from hipbuild.checks.machine import COMGR_CACHE_SWITCH, Machine
from hipbuild.checks.process_result import CheckProcessResult, cleaned_output
from hipbuild.gpu.binaries.bundle import COMPRESSED_MAGIC, MAGIC
from hipbuild.gpu.targets.compatibility import OVERRIDE_VARIABLE
from hipbuild.gpu.targets.target import Target
from hipbuild.rocm.runtime.model import Runtime
from hipbuild.rocm.runtime.virtual_gpu.driver import VISIBILITY_VARIABLES, launch_on
from hipbuild.rocm.runtime.virtual_gpu.sample import SAMPLE_KERNEL, sample_code

_LOADING = re.compile(r"^loading (\d+)$", re.MULTILINE)
_LOGGED_CAUSE = re.compile(r"\bError: (.+)")
_LOADED_BY = re.compile(r"all loaded, by HIP (\d+)\.(\d+)")
_CODE_OFFSET = 4096
_COMPRESSED_HEADER = struct.Struct("<4sHHII8s")
_ZSTD = 1


@dataclass(frozen=True)
class BundleToLoad:
    """The location of a clang offload bundle in a file, and the kernels that it must contain."""

    file: str
    offset: int
    size: int
    kernels: Sequence[str]


@dataclass(frozen=True)
class LoadResult:
    """The result of loading offload bundles of device code on a virtual GPU."""

    process: CheckProcessResult
    hip: tuple[int, int] | None
    """The runtime's HIP version if every bundle loaded, or else None."""
    culprit: str | None
    """The file that the runtime rejected or crashed on."""

    @property
    def reason(self) -> str:
        """Why loading failed, with the error from the runtime's log if there is one."""
        logged = _LOGGED_CAUSE.search(self.process.stderr)
        return (
            f"{self.process.detail} ({cleaned_output(logged[1])})"
            if logged
            else self.process.detail
        )


@dataclass(frozen=True)
class CodeLoader:
    """Loads device code with a real HIP runtime, on GPUs that the `driver` library simulates."""

    machine: Machine
    runtime: Runtime
    driver: Path

    def load(self, gpu: Target, bundles: Sequence[BundleToLoad], **env: str) -> LoadResult:
        """Load `bundles` on one virtual GPU, and look up their kernels."""
        machine = self.machine
        directory = machine.new_directory()
        plan = directory / "bundles.json"
        plan.write_text(json.dumps([asdict(bundle) for bundle in bundles]))
        loader, variables = launch_on(
            [gpu], self.runtime, self.driver, directory, machine.variables
        )
        python, script = machine.script("load_code.py")
        ran = machine.run(
            [*loader, python, "-S", script, str(self.runtime.hip_library), plan],
            {
                **dict.fromkeys([*VISIBILITY_VARIABLES, OVERRIDE_VARIABLE]),
                **variables,
                **env,
                "AMD_LOG_LEVEL": "1",
            },
        )
        if ran.status == "passed" and (version := _LOADED_BY.search(ran.stdout)):
            return LoadResult(ran, (int(version[1]), int(version[2])), None)
        started = _LOADING.findall(ran.stdout)
        return LoadResult(ran, None, bundles[int(started[-1])].file if started else None)

    def load_sample(self, gpu: Target, code: Target, *, is_valid: bool = True) -> LoadResult:
        """Load a tiny built-in code object for the target `code` on a virtual `gpu`.

        This tests the runtime itself, which should reject the sample if `is_valid` is False.
        """
        return self.load(gpu, [self._save_sample(sample_code(code, is_valid=is_valid))])

    def confuses_bundles(self) -> bool:
        """Return whether the runtime's cache mixes up different compressed offload bundles.

        The symptom is that a broken bundle loads successfully after a valid one, but not by itself.
        """
        gpu = Target("gfx90a")
        valid = self._save_sample(_compressed(sample_code(gpu, is_valid=True), gpu))
        broken = self._save_sample(_compressed(sample_code(gpu, is_valid=False), gpu))
        cached = self.load(gpu, [valid, broken], **{COMGR_CACHE_SWITCH: "1"})
        if cached.process.was_interrupted:
            raise MissingError("no-virtual-gpu", cached.reason, hint="try again")
        return bool(cached.hip and self.load(gpu, [broken], **{COMGR_CACHE_SWITCH: "0"}).culprit)

    def _save_sample(self, sample: bytes) -> BundleToLoad:
        file = self.machine.new_directory() / "sample"
        file.write_bytes(sample)
        return BundleToLoad(str(file), 0, len(sample), [SAMPLE_KERNEL])


def _compressed(code: bytes, target: Target) -> bytes:
    """Wrap a code object in a clang offload bundle, compressed in version 2 of that format."""
    entries = {"host-x86_64-unknown-linux-gnu-": 0, f"hipv4-amdgcn-amd-amdhsa--{target}": len(code)}
    table = MAGIC + struct.pack("<Q", len(entries))
    for name, size in entries.items():
        table += struct.pack("<QQQ", _CODE_OFFSET, size, len(name)) + name.encode()
    bundle = table.ljust(_CODE_OFFSET, b"\0") + code
    packed = zstandard.compress(bundle)
    digest = hashlib.md5(bundle, usedforsecurity=False).digest()
    total = _COMPRESSED_HEADER.size + len(packed)
    return _COMPRESSED_HEADER.pack(COMPRESSED_MAGIC, 2, _ZSTD, total, len(bundle), digest) + packed
