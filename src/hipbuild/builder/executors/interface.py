"""The interface that every executor implements."""

from typing import Protocol

from hipbuild.builder.plan.spec import Pins
from hipbuild.builder.report import BuildResult, FetchResult, PlannedBuild


class Executor(Protocol):
    """Runs one build."""

    @property
    def key(self) -> str:
        """Builds with equal keys produce the same file, or share their build requirements."""

    @property
    def pins(self) -> Pins:
        """The exact source, image and build requirements, as far as they are resolved."""

    def describe(self) -> PlannedBuild:
        """Describe what the build would do, for a dry run."""

    def fetch(self) -> FetchResult:
        """Download everything that the build needs."""

    def submit(self) -> BuildResult | None:
        """Start the build remotely, if supported. Return its result if it is already known."""
        return None

    def build(self) -> BuildResult:
        """Build, check and publish the artifact, or collect the result of a submitted build."""
