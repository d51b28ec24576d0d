"""What every executor can do."""

from typing import Protocol

from hipbuild.builder.plan.spec import Pins
from hipbuild.builder.report import BuildResult, Fetched, Planned


class Executor(Protocol):
    """Carries out one build."""

    @property
    def key(self) -> str:
        """Builds with the same key make the same file, or files that share their requirements."""

    @property
    def pins(self) -> Pins:
        """What the build's moving parts have turned out to be so far."""

    def describe(self) -> Planned:
        """Say what would be done, and do none of it."""

    def fetch(self) -> Fetched:
        """Download all that the build needs."""

    def submit(self) -> BuildResult | None:
        """Start a build that goes on by itself elsewhere. Return its result if that is known."""
        return None

    def build(self) -> BuildResult:
        """Build, check and publish; or collect the result of what was submitted."""
