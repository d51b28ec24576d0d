"""Does a wheel agree with itself? Where it does not, installers fail or reinstall for ever."""

import re
from collections.abc import Iterator, Sequence

from packaging.tags import Tag
from packaging.version import Version

from hipbuild.checks.artifact import Reading
from hipbuild.checks.result import Check, verdict
from hipbuild.gpu.binaries.binary import Binary
from hipbuild.gpu.binaries.fit import for_another_system
from hipbuild.gpu.binaries.needs import needs_of

_ABI_OF_MODULE = re.compile(r"\.cpython-(\d+\w*)-[^/]*\.so$")
_CPUS = {"x86_64": "x64", "aarch64": "AArch64", "ppc64le": "64-bit PowerPC"}
_OLD_MANYLINUX = {"manylinux1": "2.5", "manylinux2010": "2.12", "manylinux2014": "2.17"}


def check_wheel(reading: Reading) -> Check | None:
    """Check that a wheel's RECORD, tags and version agree with its content and its file name."""
    wheel = reading.artifact.wheel
    if not wheel:
        return None
    tag_faults = _tag_faults(wheel.tags, reading.artifact.in_use)
    faults = [*wheel.identity_faults, *wheel.record_faults, *tag_faults]
    return verdict("wheel", faults, "RECORD, tags and version agree")


def _tag_faults(tags: frozenset[Tag], binaries: Sequence[Binary]) -> Iterator[str]:
    native = [binary for binary in binaries if binary.linkage]
    floor = needs_of(native).glibc
    for platform in sorted({tag.platform for tag in tags}):
        if other_system := for_another_system(platform):
            yield other_system
        if platform == "any" and native:
            yield f"its tag is for any platform, and {native[0].name} is for one"
        cpu = next((name for end, name in _CPUS.items() if platform.endswith(end)), None)
        if cpu and native and all(b.linkage and b.linkage.cpu != cpu for b in native):
            yield f"its tag is {platform}, and {native[0].name} is for another CPU"
        numbered = re.match(r"manylinux_(\d+)_(\d+)", platform)
        old = _OLD_MANYLINUX.get(platform.partition("_")[0])
        promised = ".".join(numbered.groups()) if numbered else old
        if promised and floor and Version(floor) > Version(promised):
            yield f"its tag {platform} promises glibc {promised}, and it needs {floor}"
    modules = {abi for binary in native for abi in _ABI_OF_MODULE.findall(binary.name)}
    for abi in sorted({tag.abi for tag in tags if tag.abi.startswith("cp")}):
        if modules and abi.removeprefix("cp") not in modules:
            yield f"its tag is for {abi}, and its modules for cp{min(modules)}"
