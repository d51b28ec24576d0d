"""Decide whether the user's HIP runtime can load device code in a given format."""

import os
import re
import sys
import tempfile
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from hipbuild.base import events
from hipbuild.base.errors import HipbuildError, MissingError
from hipbuild.base.settings.model import Settings
from hipbuild.base.wording import format_list
from hipbuild.checks.machine import COMGR_CACHE_SWITCH, connect
from hipbuild.checks.options import CheckOptions
from hipbuild.checks.result import CODE_FORMAT, Check
from hipbuild.gpu.binaries import formats
from hipbuild.gpu.binaries.needs import Needs
from hipbuild.gpu.targets.compatibility import chosen_code
from hipbuild.gpu.targets.target import Target
from hipbuild.rocm.interpreter import find_interpreter
from hipbuild.rocm.runtime.find import machine_runtime, torch_runtime
from hipbuild.rocm.runtime.model import Runtime
from hipbuild.rocm.torch.hip import TorchHip, installed_torch_hip
from hipbuild.rocm.torch.installed import Torch

if TYPE_CHECKING:
    from hipbuild.checks.artifact import OpenArtifact
    from hipbuild.checks.loading.context import Loading

_VERSION_IN_NAME = re.compile(r"\.so\.(\d+)\.(\d+)")


@dataclass(frozen=True)
class UserRuntime:
    """A HIP runtime that will load an artifact."""

    title: str
    hip: formats.HipVersion | None
    libraries: Runtime | None
    """The runtime's files, or None if only its version is known, as for an uninstalled torch."""
    options: CheckOptions

    @classmethod
    def of(
        cls, runtime: Runtime, options: CheckOptions, torch: Torch | None = None
    ) -> "UserRuntime":
        """Create a `UserRuntime` for an installed `runtime`.

        The HIP version comes from the library's file name, or from `torch` if the name has none.
        """
        library = runtime.hip_library
        match = _VERSION_IN_NAME.search(library.resolve().name) if library else None
        if match:
            return cls(str(runtime), (int(match[1]), int(match[2])), runtime, options)
        return cls(str(runtime), torch.hip if torch else None, runtime, options)

    def select_libraries(self, artifact: "OpenArtifact") -> "OpenArtifact":
        """Return a view of the artifact with only the libraries for this runtime's HIP version."""
        if self.hip:
            return artifact.for_hip(*self.hip)
        return artifact.for_hip(self.libraries.hip_major if self.libraries else None, None)

    def incompatibility(self, needs: Needs, used: Collection[Target]) -> str | None:
        """Return why this runtime cannot load an artifact's device code format, or None if it can.

        `needs` are the artifact's requirements, and `used` are the GPU targets that would be
        loaded.
        """
        if self.hip and needs.hip_majors and self.hip[0] not in needs.hip_majors:
            return None  # Code for another major version never reaches this runtime.
        present = set(needs.code_formats or ())
        if any(target.is_generic for target in used):
            present.add(formats.GENERIC)
        if rejected := formats.unloadable(present, self.hip or formats.NEWEST_HIP):
            version = " (HIP {}.{})".format(*self.hip) if self.hip else ""
            return f"{self.title}{version} cannot load {format_list(rejected, ' or ')}"
        has_cache = os.environ.get(COMGR_CACHE_SWITCH) != "0"
        if formats.has_compression(present) and has_cache and self.confuses_bundles():
            return (
                f"the device code is compressed, and {self.title} confuses compressed bundles "
                f"unless {COMGR_CACHE_SWITCH}=0 is set"
            )
        return None

    def may_reject(self) -> bool:
        """Return whether this runtime fails on any device code format that recent ones load."""
        return bool(self.hip and formats.is_old(self.hip)) or self.confuses_bundles()

    def confuses_bundles(self) -> bool:
        """Return whether the runtime has a bug that mixes up compressed offload bundles.

        Some builds of comgr cache all compressed bundles for a target under the same key, and so
        load the wrong code. The version does not identify those builds, so each runtime is tested
        once, on a virtual GPU.
        """
        runtime, options = self.libraries, self.options
        if not runtime or runtime.private_loader:
            return False  # The managed ROCm is pinned to a version without this bug.
        paths = filter(None, (runtime.hip_library, runtime.find("libamd_comgr.so")))
        key = ["confuses bundles", *((path, path.stat().st_ctime_ns) for path in paths)]
        if cached := options.value_cache.get(*key):
            return cached == "yes"
        try:
            confuses = _try_two_bundles(runtime, options)
        except MissingError as error:
            events.warn(f"failed to test {self.title} with compressed code: {error.message}")
            return False
        options.value_cache.put(*key, value="yes" if confuses else "no")
        return confuses


def _try_two_bundles(runtime: Runtime, options: CheckOptions) -> bool:
    from hipbuild.checks.loading.code_loader import CodeLoader
    from hipbuild.rocm.runtime.virtual_gpu.driver import provide_driver

    with events.task(f"testing {runtime}"), tempfile.TemporaryDirectory() as directory:
        temp_dir = Path(directory)
        cache = temp_dir if options.value_cache.read_only else options.cache_dir
        driver = provide_driver(cache, options.host_compiler, temp_dir)
        with connect(Path(sys.executable), temp_dir, seconds=options.timeout) as machine:
            return CodeLoader(machine, runtime, driver).confuses_bundles()


def user_runtimes(
    installed: Torch | None, wanted: TorchHip | None, options: CheckOptions
) -> list[UserRuntime]:
    """Return the HIP runtimes that may load an artifact on this machine, most likely first.

    `wanted` describes the torch that the artifact is for, if any, and `installed` is the torch that
    is present now. The machine's own ROCm is included too.
    """
    machine = machine_runtime(options.runtime_paths)
    runtimes = [UserRuntime.of(machine, options)] if machine else []
    if not wanted:
        return runtimes
    by_version = UserRuntime(wanted.evidence, (wanted.major, wanted.minor or 0), None, options)
    if not (installed and installed.version == wanted.release):
        return [by_version, *runtimes]
    if bundled := torch_runtime(installed):
        return [UserRuntime.of(bundled, options, installed), *runtimes]
    if machine and machine.hip_major == wanted.major:  # Such a torch uses the machine's ROCm.
        return [*runtimes, by_version]
    return [by_version, *runtimes]


def user_runtime(settings: Settings) -> UserRuntime | None:
    """Return the HIP runtime of the configured Python's torch, or else the machine's, or None."""
    torch = hip = None
    try:
        python = find_interpreter(settings.python, settings.project_dir)
        torch, hip = python.torch, installed_torch_hip(python.torch, python.executable)
    except HipbuildError:
        if settings.python:
            raise
    return next(iter(user_runtimes(torch, hip, CheckOptions.of(settings))), None)


def check_code_format(loading: "Loading") -> Check | None:
    """Check that the HIP runtime that will load the artifact supports its device code format.

    The format covers the code object version, compression and generic targets. Compressed code also
    fails on a runtime that confuses two compressed bundles.
    """
    artifact, runtime = loading.artifact, _runtime_for(loading)
    if not artifact.targets:
        return None
    used = chosen_code(loading.requested_gpus, artifact.targets)
    if reason := runtime.incompatibility(artifact.needs, used):
        return Check(CODE_FORMAT, "failed", reason)
    if not runtime.hip or artifact.needs.hip_majors - {runtime.hip[0]}:
        return None
    return Check(CODE_FORMAT, "passed", f"the format is compatible with {runtime.title}")


def _runtime_for(loading: "Loading") -> UserRuntime:
    rocm, torch = loading.environment.rocm, loading.environment.python.torch
    if rocm:
        return UserRuntime.of(rocm, loading.options, torch)
    if torch and torch.hip:
        return UserRuntime(f"torch {torch.version}", torch.hip, None, loading.options)
    return UserRuntime("HIP", None, None, loading.options)
