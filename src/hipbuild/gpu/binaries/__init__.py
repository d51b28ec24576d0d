"""Readers for archives, ELF files, offload bundles and code objects. They need no ROCm."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
