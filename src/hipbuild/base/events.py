"""Progress reporting. The library never prints: it sends events to a listener, such as the CLI."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, replace
from typing import Literal

from hipbuild.base import interruption
from hipbuild.base.redaction import for_display

INFO_PREFIX = "info: "
"""The prefix of each output line that only `--verbose` prints."""


@dataclass(frozen=True)
class Message:
    """A line of text for the user. See `info`, `note`, `warn` and `hint` for each level."""

    text: str
    level: Literal["info", "note", "warning", "hint"]


@dataclass(frozen=True, kw_only=True)
class Progress:
    """The current state of a long-running task, which is identified by its title."""

    title: str
    unit: Literal["bytes", "steps"]
    done: int = 0
    total: int | None = None
    ended: bool = False
    seconds: float = 0
    """The time since the task started."""


Event = Message | Progress
Listener = Callable[[Event], None]
Advance = Callable[[int, int | None], None]


_listener: ContextVar[Listener] = ContextVar("listener", default=lambda _event: None)


@contextmanager
def listening(listener: Listener) -> Iterator[None]:
    """Send the events inside the `with` block to `listener`."""
    token = _listener.set(listener)
    try:
        yield
    finally:
        _listener.reset(token)


@contextmanager
def labelled(label: str) -> Iterator[None]:
    """Prefix the events inside the `with` block with `label`, to distinguish concurrent builds."""
    outer = _listener.get()

    def listener(event: Event) -> None:
        if isinstance(event, Message):
            outer(replace(event, text=f"{label}: {event.text.removeprefix(f'{label}: ')}"))
        else:
            outer(replace(event, title=f"{label}: {event.title}"))

    with listening(listener):
        yield


@contextmanager
def timing() -> Iterator[dict[str, float]]:
    """Time the tasks inside the `with` block.

    Yields a dict that maps each task's title to its duration in seconds. When the block ends, the
    duration of the whole block is added under `total`.
    """
    outer = _listener.get()
    start = time.monotonic()
    seconds: dict[str, float] = {}

    def listener(event: Event) -> None:
        if isinstance(event, Progress) and event.ended:
            seconds[event.title] = round(seconds.get(event.title, 0) + event.seconds, 1)
        outer(event)

    with listening(listener):
        yield seconds
    seconds["total"] = round(time.monotonic() - start, 1)


def info(text: str) -> None:
    """Report a routine detail, which is shown only with `--verbose`."""
    _listener.get()(Message(for_display(text), "info"))


def note(text: str) -> None:
    """Report something that the user should see, even without `--verbose`."""
    _listener.get()(Message(for_display(text), "note"))


def warn(text: str) -> None:
    """Report a problem that does not stop the command."""
    _listener.get()(Message(for_display(text), "warning"))


def hint(text: str) -> None:
    """Suggest a next step after a failure. It is shown after the command's errors."""
    _listener.get()(Message(for_display(text), "hint"))


def relay(line: str, prefix: str = "") -> None:
    """Report a line of output from hipbuild in a container or a Slurm job, after `prefix`.

    A line that starts with `INFO_PREFIX` is shown only with `--verbose`.
    """
    report = info if line.startswith(INFO_PREFIX) else note
    report(prefix + line.rstrip().removeprefix(INFO_PREFIX))


@contextmanager
def task(title: str, unit: Literal["bytes", "steps"] = "steps") -> Iterator[Advance]:
    """Report a long-running task. Yields a function to call with `(done, total)` as it advances."""
    listener = _listener.get()
    title = for_display(title)
    start = time.monotonic()

    def advance(done: int, total: int | None) -> None:
        interruption.check()
        seconds = time.monotonic() - start
        listener(Progress(title=title, unit=unit, done=done, total=total, seconds=seconds))

    advance(0, None)
    try:
        yield advance
    finally:
        listener(Progress(title=title, unit=unit, ended=True, seconds=time.monotonic() - start))
