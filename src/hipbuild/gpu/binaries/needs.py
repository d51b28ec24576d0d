"""The runtime requirements of binaries: shared libraries, symbol versions and code formats."""

import functools
import re
from collections.abc import Iterable, Sequence
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING, Any, Literal

import msgspec
from msgspec import UNSET, UnsetType

from hipbuild.base.toml import parse_toml

if TYPE_CHECKING:
    from hipbuild.gpu.binaries.binary import Binary

Family = Literal["rocm", "torch", "other-gpus"]


class Needs(msgspec.Struct, frozen=True, kw_only=True):
    """What binaries require at run time: libraries, and minimum glibc and libstdc++ versions."""

    libraries: tuple[str, ...] = ()
    glibc: str | None = None
    glibcxx: str | None = None
    code_formats: tuple[str, ...] | UnsetType = UNSET
    """The GPU code formats that HIP must support. Unset in data stored before hipbuild 0.3."""

    def of(self, family: Family) -> list[str]:
        """Return the required libraries that belong to `family`, such as ROCm's or torch's."""
        return [name for name in self.libraries if belongs_to(family, name)]

    @property
    def hip_majors(self) -> set[int]:
        """The major HIP versions that the required sonames imply: 6 for libamdhip64.so.6."""
        known = (_table()["hip-major"].get(name) for name in self.libraries)
        own = (re.match(r"libamdhip64\.so\.(\d+)", name) for name in self.libraries)
        return {*filter(None, known), *(int(match[1]) for match in own if match)}


def needs_of(binaries: Sequence["Binary"]) -> Needs:
    """Return the combined requirements of `binaries`, except libraries that are among them."""
    linkages = [binary.linkage for binary in binaries if binary.linkage]
    own = {PurePosixPath(binary.name).name for binary in binaries}
    own |= {linkage.soname for linkage in linkages if linkage.soname}
    versions = {name for linkage in linkages for name in linkage.symbol_versions}
    if "GLIBC_ABI_DT_RELR" in versions:
        versions.add("GLIBC_2.36")
    return Needs(
        libraries=tuple(sorted({name for linkage in linkages for name in linkage.needed} - own)),
        glibc=highest_version("GLIBC", versions),
        glibcxx=highest_version("GLIBCXX", versions),
        code_formats=tuple(sorted(_code_formats(binaries))),
    )


def _code_formats(binaries: Sequence["Binary"]) -> set[str]:
    """Return the GPU code formats that HIP must support in order to load `binaries`.

    Bundles that libraries register at startup must all load, so all their formats count. If there
    are no such bundles, a program may load just part of the GPU code, so only the formats that all
    of that code has in common count.
    """
    registered = [bundle.formats for b in binaries if not b.is_loose for bundle in b.bundles]
    if registered:
        return set.union(*registered)
    others = [bundle.formats for b in binaries for bundle in (*b.bundles, *b.embedded)]
    return set.intersection(*others) if others else set()


def highest_version(library: str, symbol_versions: Iterable[str]) -> str | None:
    """Return the highest of `symbol_versions` for `library`: "2.34" for GLIBC and GLIBC_2.34."""
    pattern = re.compile(rf"{library}_(\d{{1,9}}(?:\.\d{{1,9}})*)", re.ASCII)
    numbers = (match[1] for match in map(pattern.fullmatch, symbol_versions) if match)
    return max(numbers, key=lambda number: [*map(int, number.split("."))], default=None)


def belongs_to(family: Family, soname: str) -> bool:
    """Return whether libraries.toml lists `soname` under `family`, such as `rocm` or `torch`."""
    return stem_of(soname) in _table()[family]


def stem_of(soname: str) -> str:
    """Return the part of a library's name between `lib` and `.so`."""
    return soname.removeprefix("lib").partition(".so")[0]


@functools.cache
def _table() -> dict[str, Any]:
    return parse_toml(Path(__file__).with_name("libraries.toml").read_text(encoding="utf-8"))
