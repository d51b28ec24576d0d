"""The interface that every executor implements."""

from typing import Protocol

from hipbuild.builder.plan.spec import Pins
from hipbuild.builder.report import BuildResult, FetchResult, PlannedBuild


class Executor(Protocol):
    """Runs one build: on this machine, in a container or on Slurm."""

    @property
    def key(self) -> str:
        """A hash of the build's inputs, used to detect duplicate builds in a run.

        Builds with equal keys run one after another, since they produce the same file or share
        their build requirements.
        """

    @property
    def pins(self) -> Pins:
        """The exact source, image and build requirements, as far as they are resolved."""

    def describe(self) -> PlannedBuild:
        """Describe what the build would do, for a dry run."""

    def fetch(self) -> FetchResult:
        """Download everything that the build needs."""

    def submit(self) -> BuildResult | None:
        """Queue the build on a cluster, if this executor uses one.

        Returns the build's result if the artifact already exists, and otherwise None.
        """
        return None

    def build(self) -> BuildResult:
        """Build, check and publish the artifact, or collect the result of a submitted build."""
