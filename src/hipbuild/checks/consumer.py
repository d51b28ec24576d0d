"""What an artifact is held against: a Python with its torch, and a ROCm."""

from collections.abc import Sequence
from dataclasses import dataclass

from hipbuild.binaries import Needs
from hipbuild.interpreter import Interpreter
from hipbuild.toolchain import Runtime


@dataclass(frozen=True, kw_only=True)
class Consumer:
    python: Interpreter
    rocm: Runtime | None
    """The ROCm that will run the artifact, if that is known."""
    loads_under: Runtime | None
    """That one, or else one that stands in for it."""
    is_builder: bool
    """A builder need not be fit to run what it builds."""


def find_consumer(
    python: Interpreter, needs: Needs, runtimes: Sequence[Runtime], *, is_builder: bool
) -> Consumer:
    """`runtimes` are in the order in which a process would meet them, torch's first."""
    wanted = needs.of("rocm")
    fitting = next((runtime for runtime in runtimes if not runtime.lacks(wanted)), None)
    own = next((runtime for runtime in runtimes if runtime.is_consumers), None)
    if is_builder and own and own.is_found_unaided and own != fitting:
        own = None  # The build is for other machines, then.
    loads_under = fitting or own or next(iter(runtimes), None)
    return Consumer(python=python, rocm=own, loads_under=loads_under, is_builder=is_builder)
