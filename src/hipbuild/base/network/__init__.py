"""Downloads and Python package indexes, reached as the user's own tools would reach them."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
