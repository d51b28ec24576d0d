"""One build of a run, and its current state."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field

from hipbuild.base import events
from hipbuild.base.errors import HipbuildError, as_hipbuild_error
from hipbuild.builder.executors.interface import Executor
from hipbuild.builder.plan.spec import BuildSpec, Pins
from hipbuild.builder.report import Artifact, PlannedBuild
from hipbuild.builder.source.chosen import ChosenSource
from hipbuild.wheelhouse.pinned import Pinned


@dataclass(eq=False)
class Task:
    """One build in a run: its spec, source and executor, and its results so far."""

    spec: BuildSpec
    source: ChosenSource
    asked_pins: Pins
    executor: Executor | None = None
    state: str = "not started"
    is_over: bool = False
    """Whether the build and all its checks have finished."""
    artifact: Artifact | None = None
    seconds: dict[str, float] = field(default_factory=dict)
    planned: PlannedBuild | None = None
    requirements: Pinned | None = None
    errors: list[HipbuildError] = field(default_factory=list)

    @contextmanager
    def attempt(self, *, labelled: bool = False) -> Iterator[None]:
        """Record an error from the `with` block on this task, so that other tasks can continue.

        With `labelled`, messages from the block are labelled with the build's name.
        """
        try:
            with events.labelled(str(self.spec)) if labelled else nullcontext():
                yield
        except (HipbuildError, OSError) as error:
            self.state = "failed"
            self.errors.append(as_hipbuild_error(error))
