"""Readers for ELF files, offload bundles and code objects. They need no ROCm."""

from hipbuild.binaries import ar
from hipbuild.binaries.elf import Linkage, read_linkage
from hipbuild.binaries.malformed import MalformedError
from hipbuild.binaries.scan import Binary, scan_wheel

__all__ = ["Binary", "Linkage", "MalformedError", "ar", "read_linkage", "scan_wheel"]
