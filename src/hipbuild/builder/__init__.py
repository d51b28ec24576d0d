"""Plan a build, run its steps, and package what they made."""

from hipbuild.builder.package import Packaged, package_wheel
from hipbuild.builder.plan import Plan, make_plan
from hipbuild.builder.requirements import Pinned, Resolver
from hipbuild.builder.steps import build_wheel, prepare_build
from hipbuild.builder.workspace import Workspace

__all__ = [
    "Packaged",
    "Pinned",
    "Plan",
    "Resolver",
    "Workspace",
    "build_wheel",
    "make_plan",
    "package_wheel",
    "prepare_build",
]
