"""Locate the files of the CUDA compatibility layer, and hash them for the build key."""

import hashlib
from functools import cache
from pathlib import Path

from hipbuild.base.records import digest_of
from hipbuild.recipe.lookup import built_in_dir

_BUILDER = Path(__file__).parents[1]
HEADERS = built_in_dir().with_name("csrc") / "cuda_compat"
HIPIFY_HOOK = _BUILDER / "steps/injected/hipbuild_hipify.py"


@cache
def layer_digest() -> str:
    """Return a hash of the headers and Python modules of the CUDA compatibility layer."""
    paths = [*sorted(HEADERS.rglob("*.*")), *sorted(_BUILDER.glob("launcher/cuda/*.py"))]
    paths += [_BUILDER / "steps/cuda_layer.py", HIPIFY_HOOK]
    return digest_of([hashlib.sha256(path.read_bytes()).hexdigest() for path in paths])[:16]
