"""Judge an artifact: by reading it, by loading it, and on a GPU. Checks return their results."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
