"""Where do an artifact's files look for libraries?"""

import re
from collections.abc import Collection, Sequence

from hipbuild.base.wording import counted
from hipbuild.checks.artifact import Reading
from hipbuild.checks.result import Check, verdict
from hipbuild.gpu.binaries.binary import Binary

_USUAL_FOLDER = re.compile(r"(/opt/rocm[-\d.]*|/usr|/usr/local)(/core[-\d.]*)?/lib(64)?(/.*)?")


def check_runpath(reading: Reading) -> Check:
    """Check that no file looks for libraries in a folder of the machine that built it.

    Only `$ORIGIN` and the setting `runtime-paths` are allowed. A file that hipbuild did not build
    may also name the usual folders of ROCm and of the system.
    """
    binaries, build = reading.artifact.in_use, reading.artifact.build
    if build:
        return judge_runpaths(binaries, build.runtime_paths)
    return judge_runpaths(binaries, reading.runtime_paths, allow_usual=True)


def judge_runpaths(
    binaries: Sequence[Binary], runtime_paths: Collection[str], *, allow_usual: bool = False
) -> Check:
    """Judge where files look. `allow_usual` lets ROCm's and the system's folders pass."""
    linked = {binary.name: binary.linkage for binary in binaries if binary.linkage}
    if not linked:
        return Check("runpath", "not-run", "there is no dynamically linked file")
    faults = [
        f"{name} looks in {entry or 'the current folder (an empty entry)'}"
        for name, linkage in linked.items()
        for entry in (*linkage.search_path, *(needed for needed in linkage.needed if "/" in needed))
        if entry not in runtime_paths
        and not entry.startswith(("$ORIGIN", "${ORIGIN}"))
        and not (allow_usual and _USUAL_FOLDER.fullmatch(entry))
    ]
    allowed = "the usual folders" if allow_usual else "runtime-paths"
    passed = f"only $ORIGIN and {allowed}, in {counted(len(linked), 'file')}"
    return verdict("runpath", faults, passed)
