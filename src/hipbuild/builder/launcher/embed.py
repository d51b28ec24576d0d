"""Put a bundle of device code into a host object that was compiled with a placeholder for it.

All else in the object stays as clang wrote it: its notes, its symbols and their scopes.
"""

import struct
from pathlib import Path

PLACEHOLDER = b"hipbuild puts the device code in place of this text"

_ALIGNMENT = 4096
_SECTION_TABLE_AT = 0x28
_SECTION_HEADER_SIZE = 64
_OFFSET_AND_SIZE_AT = 24


def has_placeholder(host_object: Path) -> bool:
    """Tell whether the object wants device code. One with no kernel or device variable does not."""
    return PLACEHOLDER in host_object.read_bytes()


def embed(bundle: Path, host_object: Path) -> None:
    """Append `bundle` to the object, and make the placeholder's section point at it."""
    content, device_code = bytearray(host_object.read_bytes()), bundle.read_bytes()
    placeholder = struct.pack("<QQ", content.index(PLACEHOLDER), len(PLACEHOLDER))
    (table,) = struct.unpack_from("<Q", content, _SECTION_TABLE_AT)
    fields = range(table + _OFFSET_AND_SIZE_AT, len(content), _SECTION_HEADER_SIZE)
    field = next(at for at in fields if content.startswith(placeholder, at))
    content += bytes(-len(content) % _ALIGNMENT)
    struct.pack_into("<QQ", content, field, len(content), len(device_code))
    host_object.write_bytes(content + device_code)
