"""Plan a build, run its steps, and package what they made."""

from typing import TYPE_CHECKING

from hipbuild import lazy

if TYPE_CHECKING:
    from hipbuild.builder.ccache import ccache_variables, find_ccache
    from hipbuild.builder.failed import FailedBuild, failed_builds, kept_on_failure
    from hipbuild.builder.packaged import Packaged
    from hipbuild.builder.parallelism import Budget, count_jobs, hold_slots, job_budget
    from hipbuild.builder.plan import Plan, make_plan, probe_plan
    from hipbuild.builder.provenance import PROVENANCE_FILE, Provenance, provenance_of
    from hipbuild.builder.requirements import Pinned, Resolver
    from hipbuild.builder.steps import build_and_package, fetch_requirements, prepare_build
    from hipbuild.builder.wheel_file import pack_wheel
    from hipbuild.builder.workspace import Workspace
else:
    __getattr__ = lazy.imports_of(__file__)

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
    "ccache_variables",
    "count_jobs",
    "failed_builds",
    "fetch_requirements",
    "find_ccache",
    "hold_slots",
    "job_budget",
    "kept_on_failure",
    "make_plan",
    "pack_wheel",
    "prepare_build",
    "probe_plan",
    "provenance_of",
]
