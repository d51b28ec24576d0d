"""One run of the checks on one artifact: what it is given, and what it has found so far."""

from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from hipbuild.checks.artifact import OpenArtifact
from hipbuild.checks.machine import Machine, connect
from hipbuild.checks.options import CheckOptions
from hipbuild.checks.probe import ProvideProbe
from hipbuild.checks.result import Check
from hipbuild.gfx.target import Target
from hipbuild.runtime.model import RuntimeEnvironment

Stage = Literal["reading", "loading", "scripts", "gpu"]

READING_ONLY: tuple[Stage, ...] = ("reading",)
BEFORE_STORING: tuple[Stage, ...] = ("reading", "loading")
AFTER_STORING: tuple[Stage, ...] = ("scripts", "gpu")
ALL_STAGES = BEFORE_STORING + AFTER_STORING


@dataclass(kw_only=True)
class CheckRun:
    """An artifact on its way through the checks."""

    artifact: OpenArtifact
    options: CheckOptions
    scratch: Path
    asked: Sequence[Target] = ()
    """The GPUs that it is to run on. Empty for all that it has code for."""
    environments: Iterable[RuntimeEnvironment] = ()
    """Those to load it in. Each is taken only if the one before has refused it."""
    provide_probe: ProvideProbe | None = None
    """Without it, the checks on a GPU are left out."""
    stops_at_refusal: bool = False

    environment: RuntimeEnvironment = field(init=False)
    """The one that it was last loaded in."""
    results: list[Check] = field(default_factory=list)
    refusals: list[Check] = field(default_factory=list)
    """The failures for which a build is not stored."""
    finished: list[Stage] = field(default_factory=list)

    @property
    def targets(self) -> list[Target]:
        """The artifact's own targets that the GPUs which were asked for would use."""
        return self.artifact.targets_for(self.asked)

    def connect(self, runner: Sequence[str] = ()) -> AbstractContextManager[Machine]:
        """Start the agent that runs programs: here, or behind `runner`."""
        python = self.environment.python.executable
        return connect(python, self.scratch, seconds=self.options.seconds, runner=runner)
