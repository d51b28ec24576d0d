"""Check the library search paths of an artifact's binaries."""

import re
from collections.abc import Collection, Sequence

from hipbuild.base.wording import pluralize
from hipbuild.checks.artifact import Reading
from hipbuild.checks.result import Check, verdict
from hipbuild.gpu.binaries.binary import Binary

_STANDARD_DIRECTORY = re.compile(
    r"(/opt/rocm[-\d.]*|/usr|/usr/local)(/core[-\d.]*)?/lib(64)?(/.*)?"
)


def check_runpath(reading: Reading) -> Check:
    """Check that no file searches for libraries in a directory of the build machine.

    Only `$ORIGIN` and the `runtime-paths` setting are allowed. Files that hipbuild did not build
    may also use the standard ROCm and system directories.
    """
    binaries, build = reading.artifact.in_use, reading.artifact.build
    if build:
        return check_search_paths(binaries, build.runtime_paths)
    return check_search_paths(binaries, reading.runtime_paths, allow_usual=True)


def check_search_paths(
    binaries: Sequence[Binary], runtime_paths: Collection[str], *, allow_usual: bool = False
) -> Check:
    """Check that each binary's RUNPATH or RPATH contains only `$ORIGIN` and `runtime_paths`.

    `allow_usual` also permits the standard ROCm and system directories.
    """
    linked = {binary.name: binary.linkage for binary in binaries if binary.linkage}
    if not linked:
        return Check("runpath", "not-run", "no dynamically linked files")
    problems = [
        f"{name} searches for libraries in {entry or 'the current directory (an empty entry)'}"
        for name, linkage in linked.items()
        for entry in (*linkage.search_path, *(needed for needed in linkage.needed if "/" in needed))
        if entry not in runtime_paths
        and not entry.startswith(("$ORIGIN", "${ORIGIN}"))
        and not (allow_usual and _STANDARD_DIRECTORY.fullmatch(entry))
    ]
    passed = f"no paths from the build machine in {pluralize(len(linked), 'file')}"
    return verdict("runpath", problems, passed)
