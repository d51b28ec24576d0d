"""One run of the checks on one artifact: what it is given, and what it has found so far."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from pathlib import Path

from hipbuild.checks.artifact import OpenArtifact
from hipbuild.checks.machine import Machine, connect
from hipbuild.checks.options import CheckOptions
from hipbuild.checks.result import Check
from hipbuild.gpu.targets.target import Target
from hipbuild.rocm.runtime.model import RuntimeEnvironment


@dataclass(kw_only=True)
class CheckRun:
    """An artifact on its way through the checks."""

    artifact: OpenArtifact
    options: CheckOptions
    scratch: Path
    asked: Sequence[Target] = ()
    """The GPUs that it is to run on. Empty for all that it has code for."""

    environment: RuntimeEnvironment = field(init=False)
    """The environment that it was loaded in. The stage that loads it sets this."""
    results: list[Check] = field(default_factory=list)
    refusals: list[Check] = field(default_factory=list)
    """The failures for which a build is not stored."""

    @property
    def targets(self) -> list[Target]:
        """The artifact's own targets that the GPUs which were asked for would use."""
        return self.artifact.targets_for(self.asked)

    def connect(self, runner: Sequence[str] = ()) -> AbstractContextManager[Machine]:
        """Start the agent that runs programs: here, or behind `runner`."""
        python = self.environment.python.executable
        return connect(python, self.scratch, seconds=self.options.seconds, runner=runner)
