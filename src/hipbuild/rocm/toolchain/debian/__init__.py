"""Debian's build of ROCm, unpacked into a folder of the user's. It needs no root, apt or dpkg."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
