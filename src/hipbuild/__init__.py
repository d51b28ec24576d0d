"""Build HIP wheels for AMD GPUs, and prove what they hold.

The names in `__all__` are the public API. Everything else is private, and may change.
"""

from typing import TYPE_CHECKING

from hipbuild import lazy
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
    from hipbuild.errors import BuildError, CheckError, HipbuildError, InputError, MissingError
else:
    __getattr__ = lazy.imports_of(__file__)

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
