"""Take plans through every stage, from source to index."""

from hipbuild.jobs.report import Artifact, Planned, Report
from hipbuild.jobs.request import Request, build_wheels

__all__ = ["Artifact", "Planned", "Report", "Request", "build_wheels"]
