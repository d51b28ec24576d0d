"""Select the library to load from a wheel that ships one for each of several HIP versions."""

import re
from collections import defaultdict
from collections.abc import Sequence

from hipbuild.gpu.binaries.binary import Binary
from hipbuild.gpu.binaries.needs import needs_of


def for_other_hips(binaries: Sequence[Binary], major: int, minor: int | None) -> frozenset[str]:
    """Return the names of the `binaries` that a package would not load with HIP `major`.`minor`.

    Some wheels ship one library for each HIP version. If a library exists for this major version,
    those for other major versions are not loaded. Libraries whose names differ only in digits, such
    as `libk_rocm61.so` and `libk_rocm64.so`, are alternatives. The newest that is not newer than
    HIP is loaded, or the oldest if all are newer.
    """
    majors = {binary.name: needs_of([binary]).hip_majors for binary in binaries}
    if {major} not in majors.values():
        return frozenset()
    unused = {name for name, own in majors.items() if own and major not in own}
    if minor is None:
        return frozenset(unused)

    families: dict[str, dict[str, int]] = defaultdict(dict)
    for binary in binaries:
        built_for = _minor_of(binary, major)
        if built_for is not None and binary.name not in unused:
            families[re.sub(r"\d", "", binary.name)][binary.name] = built_for
    for family in families.values():
        not_newer = [version for version in family.values() if version <= minor]
        loaded = max(not_newer, default=min(family.values()))
        unused |= {name for name, built_for in family.items() if built_for != loaded}
    return frozenset(unused)


def _minor_of(binary: Binary, major: int) -> int | None:
    """Return the minor HIP version that a library was built for, from its name or its RUNPATH."""
    search_path = binary.linkage.search_path if binary.linkage else ()
    text = ":".join([binary.name, *search_path])
    found = re.search(rf"(?:rocm|hip)[-_]?{major}[._]?(\d{{1,2}})", text)
    return int(found[1]) if found else None
