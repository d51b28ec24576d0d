"""Hold the label of a wheel, as in 1.0+rocm.7.2.gfx90a, against the code in it."""

import re
from collections.abc import Collection, Iterator

from packaging.version import Version

from hipbuild.gpu.targets.compatibility import members_of
from hipbuild.gpu.targets.releases import hip_major_of
from hipbuild.gpu.targets.target import Target

_RELEASE = re.compile(r"rocm\.?(?:sdk)?(\d{1,3}\.\d{1,3})(?!\d)")
# A processor, a generic target, or a family as AMD names it: gfx90a, gfx11generic, gfx110x.
_TARGET = re.compile(r"gfx(?:\d[\d.]*generic|\d+x(?!nack)|\d\d[\da-f]\d?)")
_OWN_WITH_CODE = re.compile(
    r"rocm(\.\d+\.\d+)?(\.torch\.\d+\.\d+)?\.(?P<targets>gfx\w+|multi)\.h[0-9a-f]{8}"
)


def release_in(version: Version) -> str | None:
    """Return the ROCm release that the label names, if it names one."""
    found = _RELEASE.search(version.local or "")
    return found[1] if found else None


def false_claims(
    version: Version, *, targets: Collection[Target], releases: Collection[str], majors: set[int]
) -> Iterator[str]:
    """Yield what the label names and the code lacks.

    `releases` are those that the code tells, and `majors` the versions of HIP that it loads.
    """
    label = version.local or ""
    own = _OWN_WITH_CODE.fullmatch(label)
    if not (targets or own):
        return  # Another builder may name the GPUs of a wheel that compiles at run time.
    served = {name for target in targets for name in (target.processor, *members_of(target))}
    served = {name.replace("-", "") for name in served}
    for named in _TARGET.findall(label):
        wanted = re.sub("x$", ".", named.replace(".", ""))
        if not any(re.fullmatch(wanted, name) for name in served):
            yield named
    if own and own["targets"] == "multi" and not targets:
        yield "several targets"
    if release := release_in(version):
        is_other_hip = majors and hip_major_of(Version(release).major) not in majors
        if is_other_hip or (releases and release not in releases):
            yield f"ROCm {release}"
