"""GPU targets: their ids, the products that they stand for, and those in this machine."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
