"""The formats of GPU code, and which versions of the HIP runtime can load each format."""

from collections.abc import Collection, Iterable
from typing import NamedTuple

HipVersion = tuple[int, int]

CODE_OBJECT_V6 = "code-object-v6"
COMPRESSED_V2 = "compressed-v2"
GENERIC = "generic"
NEWEST_HIP = (99, 0)


class _Support(NamedTuple):
    title: str
    fails_until: HipVersion
    loads_from: HipVersion | None


# Measured on real runtimes. HIP 6.2 was not available, so it is treated cautiously: hipbuild builds
# for it as for 6.1, but rejects only what 6.3 cannot load either. Unlisted formats load everywhere.
_SUPPORT = {
    CODE_OBJECT_V6: _Support("code object version 6", (6, 1), (6, 3)),
    GENERIC: _Support("code for a generic target", (6, 3), (6, 4)),
    "compressed-v1": _Support("compressed bundle format 1", NEWEST_HIP, None),
    COMPRESSED_V2: _Support("compressed bundle format 2", (6, 1), (6, 3)),
    "compressed-v3": _Support("compressed bundle format 3", (6, 3), (6, 4)),
}


def is_known_to_load(name: str, hip: HipVersion) -> bool:
    """Return whether HIP version `hip` is known to load GPU code in the format `name`."""
    first = _SUPPORT[name].loads_from
    return bool(first and hip >= first)


def is_old(hip: HipVersion) -> bool:
    """Return whether HIP version `hip` rejects any GPU code format that later versions load."""
    return any(row.loads_from and hip <= row.fails_until for row in _SUPPORT.values())


def unloadable(formats: Collection[str], hip: HipVersion) -> list[str]:
    """Return the display names of the GPU code `formats` that HIP version `hip` cannot load."""
    rows = (row for name, row in _SUPPORT.items() if name in formats)
    return [row.title for row in rows if hip <= row.fails_until]


def has_compression(formats: Iterable[str]) -> bool:
    """Return whether any of the GPU code `formats` is a compressed bundle format."""
    return any(name.startswith("compressed-") for name in formats)
