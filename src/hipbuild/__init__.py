"""Build HIP wheels for AMD GPUs, and verify that they contain the right GPU code.

The names in `__all__` are the public API; `__init__.pyi` lists them. Everything else is private.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
