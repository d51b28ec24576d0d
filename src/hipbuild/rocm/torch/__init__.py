"""All that is known of torch: its layouts, its HIP, its index and the packages around it."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
