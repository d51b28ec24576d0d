"""What an artifact needs from the machine that runs it, and where it looks for that."""

import re
from collections.abc import Collection, Sequence
from pathlib import PurePosixPath

import msgspec
from packaging.version import Version

from hipbuild.binaries import Binary
from hipbuild.checks.result import Check, counted, verdict


class Needs(msgspec.Struct, frozen=True, kw_only=True):
    libraries: tuple[str, ...] = ()
    glibc: str | None = None
    glibcxx: str | None = None


def needs_of(binaries: Sequence[Binary]) -> Needs:
    linkages = [binary.linkage for binary in binaries if binary.linkage]
    own = {PurePosixPath(binary.name).name for binary in binaries}
    symbol_versions = {name for linkage in linkages for name in linkage.symbol_versions}

    def floor(library: str) -> str | None:
        found = (re.fullmatch(rf"{library}_(\d+(?:\.\d+)*)", name) for name in symbol_versions)
        return max((match[1] for match in found if match), key=Version, default=None)

    return Needs(
        libraries=tuple(sorted({name for linkage in linkages for name in linkage.needed} - own)),
        glibc=floor("GLIBC"),
        glibcxx=floor("GLIBCXX"),
    )


def check_runpath(binaries: Sequence[Binary], runtime_paths: Collection[str]) -> Check:
    linked = {binary.name: binary.linkage for binary in binaries if binary.linkage}
    if not linked:
        return Check("runpath", "not-run", "there is no dynamically linked file")
    faults = [
        f"{name} looks in {entry or 'the current folder (an empty entry)'}"
        for name, linkage in linked.items()
        for entry in (*linkage.search_path, *(needed for needed in linkage.needed if "/" in needed))
        if entry not in runtime_paths and not entry.startswith(("$ORIGIN", "${ORIGIN}"))
    ]
    return verdict(
        "runpath", faults, f"only $ORIGIN and runtime-paths, in {counted(len(linked), 'file')}"
    )
