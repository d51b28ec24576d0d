"""Debian's build of ROCm, unpacked into a folder of the user's. It needs no root, apt or dpkg."""

from hipbuild.toolchain.debian.install import DebianToolchain
from hipbuild.toolchain.debian.pins import load_pins

__all__ = ["DebianToolchain", "load_pins"]
