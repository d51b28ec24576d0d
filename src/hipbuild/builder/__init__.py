"""Plan a build, run its steps, and package what they made."""

from hipbuild.builder.failed import FailedBuild, failed_builds, kept_on_failure
from hipbuild.builder.launching import Budget, job_budget
from hipbuild.builder.packaged import Packaged
from hipbuild.builder.parallelism import count_jobs
from hipbuild.builder.plan import Plan, make_plan
from hipbuild.builder.provenance import PROVENANCE_FILE, Provenance, provenance_of
from hipbuild.builder.requirements import Pinned, Resolver
from hipbuild.builder.steps import build_and_package, prepare_build
from hipbuild.builder.wheel_file import pack_wheel
from hipbuild.builder.workspace import Workspace

__all__ = [
    "PROVENANCE_FILE",
    "Budget",
    "FailedBuild",
    "Packaged",
    "Pinned",
    "Plan",
    "Provenance",
    "Resolver",
    "Workspace",
    "build_and_package",
    "count_jobs",
    "failed_builds",
    "job_budget",
    "kept_on_failure",
    "make_plan",
    "pack_wheel",
    "prepare_build",
    "provenance_of",
]
