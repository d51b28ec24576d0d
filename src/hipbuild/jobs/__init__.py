"""Take plans through every stage, from source to index."""

from typing import TYPE_CHECKING

from hipbuild import lazy

if TYPE_CHECKING:
    from hipbuild.jobs.add import Added, Adder
    from hipbuild.jobs.cache import CachePart, cache_parts, has_queued_jobs, prune_cache
    from hipbuild.jobs.lockfile import Lock
    from hipbuild.jobs.order import Request, orders_of, orders_of_matrix
    from hipbuild.jobs.probe import probe_gpus
    from hipbuild.jobs.report import Artifact, Planned, Report, Row
    from hipbuild.jobs.run import Manner, carry_out
    from hipbuild.jobs.verify import Verified, Verifier
else:
    __getattr__ = lazy.imports_of(__file__)

__all__ = [
    "Added",
    "Adder",
    "Artifact",
    "CachePart",
    "Lock",
    "Manner",
    "Planned",
    "Report",
    "Request",
    "Row",
    "Verified",
    "Verifier",
    "cache_parts",
    "carry_out",
    "has_queued_jobs",
    "orders_of",
    "orders_of_matrix",
    "probe_gpus",
    "prune_cache",
]
