"""Debian's build of ROCm, unpacked into a folder of the user's. It needs no root, apt or dpkg."""
