"""Debian's build of ROCm, unpacked into a user directory without root, apt or dpkg."""
