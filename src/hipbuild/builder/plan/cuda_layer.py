"""Locate the files of the CUDA compatibility layer, and hash them for the build key."""

import hashlib
from functools import cache

from hipbuild.base.records import digest_of
from hipbuild.recipe.lookup import built_in_dir

HEADERS = built_in_dir().with_name("csrc") / "cuda_compat"


@cache
def layer_digest() -> str:
    """Return a hash of the CUDA compatibility layer's headers and tables.

    `PACKAGING_REVISION` covers its Python code.
    """
    paths = sorted(HEADERS.rglob("*.*"))
    return digest_of([hashlib.sha256(path.read_bytes()).hexdigest() for path in paths])[:16]
