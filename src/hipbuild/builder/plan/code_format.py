"""Choose a device code format that is compatible with the runtimes that may load the build."""

import os
import tempfile
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path

from hipbuild.base import events, process
from hipbuild.base.errors import InputError
from hipbuild.base.value_cache import ValueCache
from hipbuild.checks.loading.user_runtime import UserRuntime, user_runtimes
from hipbuild.checks.options import CheckOptions
from hipbuild.gpu.binaries import formats
from hipbuild.gpu.binaries.needs import Needs
from hipbuild.gpu.targets.target import Target
from hipbuild.rocm.runtime.find import toolchain_runtime
from hipbuild.rocm.toolchain.candidate import Candidate
from hipbuild.rocm.torch.hip import TorchHip
from hipbuild.rocm.torch.installed import Torch

_COMPRESS_EMPTY_FILE = (
    *("-x", "hip", os.devnull, "-c", "-nogpuinc", "-nogpulib", "--offload-arch=gfx90a"),
    *("--offload-device-only", "--offload-compress"),
)


@dataclass(frozen=True)
class CodeFormat:
    """The compression and the code object version of a build's device code."""

    compress: bool = False
    code_object_version: int | None = None
    """The AMDGPU code object version to request, or None for the compiler's default."""

    @property
    def flags(self) -> list[str]:
        """The clang flags that set the code object version, with no warning for non-HIP files."""
        if not self.code_object_version:
            return []
        flag = f"-mcode-object-version={self.code_object_version}"
        return ["--start-no-unused-arguments", flag, "--end-no-unused-arguments"]


def format_for(hip: formats.HipVersion, targets: Collection[Target]) -> CodeFormat:
    """Return the best device code format that HIP version `hip` and all later ones can load."""
    # Generic targets require code object version 6, and therefore a newer runtime anyway.
    is_generic = any(target.is_generic for target in targets)
    may_be_v6 = is_generic or formats.is_known_to_load(formats.CODE_OBJECT_V6, hip)
    compress = formats.is_known_to_load(formats.COMPRESSED_V2, hip)
    return CodeFormat(compress, None if may_be_v6 else 5)


def choose_code_format(
    rocm: Candidate,
    targets: Collection[Target],
    installed: Torch | None,
    wanted: TorchHip | None,
    options: CheckOptions,
    *,
    may_compress: bool,
) -> CodeFormat:
    """Choose a device code format that every HIP runtime likely to load the build supports.

    Those runtimes are torch's, this machine's and the toolchain's. `installed` is the torch in the
    target Python. `wanted` is the torch that the artifact will be used with, which differs if the
    project is about to install another version.
    """
    runtimes = user_runtimes(installed, wanted, options)
    if wanted:
        _check_targets(runtimes[0], targets)
    if installed and installed.hip:  # The checks use this torch, even if it will be replaced.
        runtimes.append(UserRuntime("torch", installed.hip, None, options))
    # Skip the managed ROCm, so that the build key does not depend on whether it is installed yet.
    own_runtime = None if rocm.origin in ("managed", "shared") else toolchain_runtime(rocm)
    if own_runtime:
        runtimes.append(UserRuntime.of(own_runtime, options))
    runtimes = [runtime for runtime in runtimes if _major_of(runtime) == rocm.hip.major]

    versions = [(rocm.hip.major, rocm.hip.minor)]
    versions += [runtime.hip for runtime in runtimes if runtime.hip]
    chosen = format_for(min(versions), targets)
    clang = own_runtime.toolchain.clang if own_runtime and own_runtime.toolchain else None
    compress = may_compress and chosen.compress and _compression_works(clang, runtimes, options)
    return CodeFormat(compress, chosen.code_object_version)


def _major_of(runtime: UserRuntime) -> int | None:
    if runtime.hip:
        return runtime.hip[0]
    return runtime.libraries.hip_major if runtime.libraries else None


def _check_targets(torch_runtime: UserRuntime, targets: Collection[Target]) -> None:
    if reason := torch_runtime.incompatibility(Needs(), targets):
        hint = "specify the GPU's own target with --arch, or a newer torch with --python"
        raise InputError("bad-target", reason, hint=hint)


def _compression_works(
    clang: Path | None, runtimes: Sequence[UserRuntime], options: CheckOptions
) -> bool:
    if clang and not _writes_format_2(clang, options.value_cache):
        events.info(f"device code is not compressed: {clang} cannot write a format that HIP loads")
        return False
    for runtime in runtimes:
        if runtime.confuses_bundles():
            events.info(f"device code is not compressed: {runtime.title} confuses such bundles")
            return False
    return True


def _writes_format_2(clang: Path, value_cache: ValueCache) -> bool:
    """Return whether clang can write version 2 of the compressed bundle format.

    This compiles an empty file and reads the result, because LLVM 18 always writes version 1.
    """
    key = ("writes format 2", clang, clang.stat().st_ctime_ns)
    if value_cache.get(*key):
        return True
    from hipbuild.gpu.binaries.binary import read_binary

    with tempfile.TemporaryDirectory() as directory:
        output = Path(directory, "bundle")
        variables = os.environ | {"COMPRESSED_BUNDLE_FORMAT_VERSION": "2"}
        result = process.run([clang, *_COMPRESS_EMPTY_FILE, "-o", output], env=variables)
        written = read_binary(output, output.name) if result.ok else None
    bundles = written.bundles if written else ()
    if not any(formats.COMPRESSED_V2 in bundle.formats for bundle in bundles):
        return False
    value_cache.put(*key, value="yes")
    return True
