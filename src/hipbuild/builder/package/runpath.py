"""Set RUNPATHs so that ELF files search the artifact's own libraries, then `runtime-paths`."""

import posixpath
import re
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path, PurePosixPath

from hipbuild.base.bundled_programs import patchelf
from hipbuild.gpu.binaries.byte_range import MalformedError
from hipbuild.gpu.binaries.elf import Linkage, read_linkage

_ORIGIN = re.compile(r"\$(ORIGIN|\{ORIGIN\})(/|$)")
_INSTALLED_AT_TOP = re.compile(r"^[^/]+\.data/(pure|plat)lib/")


def rewrite_runpaths(
    tree: Path, names: Sequence[str], runtime_paths: Sequence[str]
) -> dict[str, Linkage]:
    """Make each dynamically linked file search the artifact's libraries, then `runtime_paths`.

    `names` are paths relative to `tree`. Returns the linking information of each such file, as it
    was before the change.
    """
    linked = {}
    for name in names:
        try:
            if linkage := read_linkage(tree / name):
                linked[name] = linkage
        except MalformedError:
            continue  # The checks report malformed files.
    directories: dict[str, list[str]] = {}
    for name in linked:
        directories.setdefault(PurePosixPath(name).name, []).append(_installed_directory(name))
    for name, linkage in linked.items():
        if not (linkage.has_external_code or (tree / name).is_symlink()):
            entries = [*_origin_entries(name, linkage, directories), *runtime_paths]
            _rewrite(tree / name, linkage, tuple(dict.fromkeys(entries)))
    return linked


def libraries_outside(names: Sequence[str], linkages: Collection[Linkage]) -> set[str]:
    """Return the libraries that the artifact needs but does not contain."""
    needed = {posixpath.basename(name) for linkage in linkages for name in linkage.needed}
    return needed - set(map(posixpath.basename, names)) - {linkage.soname for linkage in linkages}


def _installed_directory(name: str) -> str:
    return posixpath.dirname(f"/{_INSTALLED_AT_TOP.sub('', name)}")


def _origin_entries(name: str, linkage: Linkage, directories: Mapping[str, list[str]]) -> list[str]:
    """Return the $ORIGIN-relative RUNPATH entries that the file `name` needs.

    These are its existing $ORIGIN entries, plus any that it needs to find the libraries in the same
    wheel or archive. `linkage` has the file's DT_NEEDED and RUNPATH entries. `directories` maps a
    library's file name to the directories that it is installed in.
    """
    origin = _installed_directory(name)
    entries = [entry for entry in linkage.search_path if _ORIGIN.match(entry)]
    reached = {posixpath.normpath(_ORIGIN.sub(lambda _: f"{origin}/", e)) for e in entries}
    for needed in linkage.needed:
        locations = directories.get(posixpath.basename(needed), [])
        if locations and reached.isdisjoint(locations):
            nearest = min((posixpath.relpath(location, origin) for location in locations), key=len)
            entries.append("$ORIGIN" if nearest == "." else f"$ORIGIN/{nearest}")
    return entries


def _rewrite(path: Path, linkage: Linkage, entries: tuple[str, ...]) -> None:
    # A library without a SONAME is recorded by the path that it had in the build tree.
    for needed in linkage.needed:
        if "/" in needed and not _ORIGIN.match(needed):
            patchelf(path, "--replace-needed", needed, posixpath.basename(needed))
    # Static programs can be position-independent too, and crash on a RUNPATH.
    if not (linkage.needed or linkage.search_path) or entries == linkage.search_path:
        return
    # Set it even when empty: --remove-rpath alone leaves the old string, with its build paths.
    patchelf(path, "--set-rpath", ":".join(entries))
    if not entries:
        patchelf(path, "--remove-rpath")
