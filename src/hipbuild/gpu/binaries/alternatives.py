"""Select among the libraries of a wheel that has one for each of several HIP versions."""

import re
from collections import defaultdict
from collections.abc import Sequence

from hipbuild.gpu.binaries.binary import Binary
from hipbuild.gpu.binaries.needs import needs_of


def for_other_hips(binaries: Sequence[Binary], major: int, minor: int | None) -> frozenset[str]:
    """Return the names of the libraries that would not be loaded with this version of HIP.

    Those for other major versions are not, provided that there is one for this major version. Of
    libraries whose names differ only in their numbers, such as `libk_rocm61.so` and
    `libk_rocm64.so`, the newest that is not newer than HIP is loaded, or else the oldest.
    """
    majors = {binary.name: needs_of([binary]).hip_majors for binary in binaries}
    if {major} not in majors.values():
        return frozenset()
    others = {name for name, own in majors.items() if own and major not in own}
    if minor is None:
        return frozenset(others)

    families: dict[str, dict[str, int]] = defaultdict(dict)
    for binary in binaries:
        built_for = _minor_of(binary, major)
        if built_for is not None and binary.name not in others:
            families[re.sub(r"\d", "", binary.name)][binary.name] = built_for
    for family in families.values():
        not_newer = [each for each in family.values() if each <= minor]
        loaded = max(not_newer, default=min(family.values()))
        others |= {name for name, built_for in family.items() if built_for != loaded}
    return frozenset(others)


def _minor_of(binary: Binary, major: int) -> int | None:
    """Return the minor version of HIP in a library's name, or else in its RUNPATH."""
    search_path = binary.linkage.search_path if binary.linkage else ()
    text = ":".join([binary.name, *search_path])
    found = re.search(rf"(?:rocm|hip)[-_]?{major}[._]?(\d{{1,2}})", text)
    return int(found[1]) if found else None
