"""What the library has to say while it works. It prints nothing; a listener may."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, replace
from typing import Literal

from hipbuild.base import interruption
from hipbuild.base.redaction import for_display


@dataclass(frozen=True)
class Message:
    """A note or a warning for the user."""

    text: str
    level: Literal["note", "warning"]


@dataclass(frozen=True, kw_only=True)
class Progress:
    """The state of one long task. Its title identifies it."""

    title: str
    unit: Literal["bytes", "steps"]
    done: int = 0
    total: int | None = None
    ended: bool = False
    seconds: float = 0
    """The time since it began."""


Event = Message | Progress
Listener = Callable[[Event], None]
Advance = Callable[[int, int | None], None]


_listener: ContextVar[Listener] = ContextVar("listener", default=lambda _event: None)


@contextmanager
def listening(listener: Listener) -> Iterator[None]:
    """Send the events that happen meanwhile to `listener`."""
    token = _listener.set(listener)
    try:
        yield
    finally:
        _listener.reset(token)


@contextmanager
def labelled(label: str) -> Iterator[None]:
    """Put `label` before each event, to tell apart several things that go on at once."""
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
    """Yield a table that gets the seconds of each task meanwhile, and at the end those `in all`."""
    outer, start = _listener.get(), time.monotonic()
    seconds: dict[str, float] = {}

    def listener(event: Event) -> None:
        if isinstance(event, Progress) and event.ended:
            seconds[event.title] = round(seconds.get(event.title, 0) + event.seconds, 1)
        outer(event)

    with listening(listener):
        yield seconds
    seconds["in all"] = round(time.monotonic() - start, 1)


def note(text: str) -> None:
    """Tell the user something."""
    _listener.get()(Message(for_display(text), "note"))


def warn(text: str) -> None:
    """Warn the user of something."""
    _listener.get()(Message(for_display(text), "warning"))


@contextmanager
def task(title: str, unit: Literal["bytes", "steps"] = "steps") -> Iterator[Advance]:
    """Announce a long task, and yield a function that takes (done, total)."""
    listener, title, start = _listener.get(), for_display(title), time.monotonic()

    def advance(done: int, total: int | None) -> None:
        interruption.check()
        seconds = time.monotonic() - start
        listener(Progress(title=title, unit=unit, done=done, total=total, seconds=seconds))

    advance(0, None)
    try:
        yield advance
    finally:
        listener(Progress(title=title, unit=unit, ended=True, seconds=time.monotonic() - start))
