"""Take plans through every stage, from source to index."""

from hipbuild.jobs.add import Added, Adder
from hipbuild.jobs.probe import probe_gpus
from hipbuild.jobs.report import Artifact, Planned, Report
from hipbuild.jobs.request import Request, build_all
from hipbuild.jobs.verify import Verified, Verifier

__all__ = [
    "Added",
    "Adder",
    "Artifact",
    "Planned",
    "Report",
    "Request",
    "Verified",
    "Verifier",
    "build_all",
    "probe_gpus",
]
