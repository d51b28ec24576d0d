"""Take plans through every stage, from source to index."""

from typing import TYPE_CHECKING

from hipbuild import lazy

if TYPE_CHECKING:
    from hipbuild.jobs.add import Added, Adder
    from hipbuild.jobs.cache import CachePart, cache_parts, prune_cache
    from hipbuild.jobs.probe import probe_gpus
    from hipbuild.jobs.report import Artifact, Planned, Report
    from hipbuild.jobs.request import Request, build_all
    from hipbuild.jobs.verify import Verified, Verifier
else:
    __getattr__ = lazy.imports_of(__file__)

__all__ = [
    "Added",
    "Adder",
    "Artifact",
    "CachePart",
    "Planned",
    "Report",
    "Request",
    "Verified",
    "Verifier",
    "build_all",
    "cache_parts",
    "probe_gpus",
    "prune_cache",
]
