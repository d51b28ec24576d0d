"""Embed a bundle of device code in a host object that was compiled with a placeholder.

The rest of the object stays as clang wrote it, including its notes, symbols and their visibility.
"""

import struct
from pathlib import Path

PLACEHOLDER = b"hipbuild puts the device code in place of this text"

_ALIGNMENT = 4096
_SECTION_HEADER_SIZE = 64
# The positions of e_shoff in the ELF header, and of sh_offset and sh_size in a section header.
_E_SHOFF = 0x28
_SH_OFFSET = 24


def has_placeholder(host_object: Path) -> bool:
    """Return whether a host object contains the placeholder for device code.

    It does if its source has kernels or device variables.
    """
    return PLACEHOLDER in host_object.read_bytes()


def embed(bundle: Path, host_object: Path) -> None:
    """Replace the placeholder in `host_object` with the device code in the file `bundle`.

    The bundle is appended to the object, and the placeholder's ELF section is pointed at it.
    """
    content = bytearray(host_object.read_bytes())
    device_code = bundle.read_bytes()
    placeholder = struct.pack("<QQ", content.index(PLACEHOLDER), len(PLACEHOLDER))
    (table,) = struct.unpack_from("<Q", content, _E_SHOFF)
    fields = range(table + _SH_OFFSET, len(content), _SECTION_HEADER_SIZE)
    field = next(offset for offset in fields if content.startswith(placeholder, offset))
    content += bytes(-len(content) % _ALIGNMENT)
    struct.pack_into("<QQ", content, field, len(content), len(device_code))
    host_object.write_bytes(content + device_code)
