"""Check that a wheel is consistent. Installers reject, or keep reinstalling, one that is not."""

import re
from collections.abc import Iterator, Sequence

from packaging.tags import Tag
from packaging.version import Version

from hipbuild.checks.artifact import Reading
from hipbuild.checks.result import Check, verdict
from hipbuild.gpu.binaries.binary import Binary
from hipbuild.gpu.binaries.gpu_support import for_another_system
from hipbuild.gpu.binaries.needs import needs_of

_ABI_OF_MODULE = re.compile(r"\.cpython-(\d+\w*)-[^/]*\.so$")
_CPUS = {"x86_64": "x64", "aarch64": "AArch64", "ppc64le": "64-bit PowerPC"}
_OLD_MANYLINUX = {"manylinux1": "2.5", "manylinux2010": "2.12", "manylinux2014": "2.17"}


def check_wheel(reading: Reading) -> Check | None:
    """Check that a wheel's RECORD, tags and version match its contents and its file name."""
    wheel = reading.artifact.wheel
    if not wheel:
        return None
    native = [binary for binary in reading.artifact.in_use if binary.linkage]
    problems = [*wheel.identity_problems, *wheel.record_problems]
    for platform in sorted({tag.platform for tag in wheel.tags}):
        problems += _platform_problems(platform, native)
    problems += _abi_problems(wheel.tags, native)
    return verdict("wheel", problems, "RECORD, tags and version are consistent")


def _platform_problems(platform: str, native: Sequence[Binary]) -> Iterator[str]:
    """Yield the ways in which a platform tag contradicts the wheel's native binaries."""
    if other_system := for_another_system(platform):
        yield other_system
    if not native:
        return
    if platform == "any":
        yield f"the platform tag is `any`, but {native[0].name} is platform-specific"
    cpu = next((name for suffix, name in _CPUS.items() if platform.endswith(suffix)), None)
    if cpu and all(binary.linkage and binary.linkage.cpu != cpu for binary in native):
        yield f"the tag is {platform}, but {native[0].name} is for a different CPU architecture"
    allowed = _manylinux_glibc(platform)
    required = needs_of(native).glibc
    if allowed and required and Version(required) > Version(allowed):
        yield f"the tag {platform} allows glibc {allowed}, but the wheel requires {required}"


def _manylinux_glibc(platform: str) -> str | None:
    """Return the glibc version of a manylinux tag, such as 2.28 for manylinux_2_28_x86_64."""
    if match := re.match(r"manylinux_(\d+)_(\d+)", platform):
        return ".".join(match.groups())
    return _OLD_MANYLINUX.get(platform.partition("_")[0])


def _abi_problems(tags: frozenset[Tag], native: Sequence[Binary]) -> Iterator[str]:
    """Yield each CPython ABI tag that none of the wheel's extension modules is built for."""
    module_abis = {abi for binary in native for abi in _ABI_OF_MODULE.findall(binary.name)}
    for abi in sorted({tag.abi for tag in tags if tag.abi.startswith("cp")}):
        if module_abis and abi.removeprefix("cp") not in module_abis:
            yield f"the ABI tag is {abi}, but the modules are built for cp{min(module_abis)}"
