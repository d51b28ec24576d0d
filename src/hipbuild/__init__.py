"""Build HIP wheels for AMD GPUs, and prove what they hold.

The names in `__all__` are the public API. Everything else is private, and may change.
"""

from typing import TYPE_CHECKING

from hipbuild.errors import BuildError, CheckError, HipbuildError, InputError, MissingError
from hipbuild.version import __version__

if TYPE_CHECKING:
    from hipbuild.api import (
        Artifact,
        Check,
        Fit,
        InspectedFile,
        InspectedKernel,
        Inspection,
        Listed,
        Verified,
        Wheelhouse,
        build,
        inspect,
        open_wheelhouse,
        verify,
    )

__all__ = [
    "Artifact",
    "BuildError",
    "Check",
    "CheckError",
    "Fit",
    "HipbuildError",
    "InputError",
    "InspectedFile",
    "InspectedKernel",
    "Inspection",
    "Listed",
    "MissingError",
    "Verified",
    "Wheelhouse",
    "__version__",
    "build",
    "inspect",
    "open_wheelhouse",
    "verify",
]


def __getattr__(name: str) -> object:
    """The rest is imported on first use, which keeps `hipbuild --help` quick."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    import importlib

    return getattr(importlib.import_module("hipbuild.api"), name)
