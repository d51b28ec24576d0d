"""The wheelhouse: files, their records, and index pages that are made from those."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
