"""Propagate Ctrl-C from the main thread, which alone receives it, to worker threads."""

import threading
from contextvars import ContextVar

requested: ContextVar[threading.Event | None] = ContextVar("requested", default=None)


class HangUp(KeyboardInterrupt):
    """The terminal was closed. Jobs on other machines may continue."""


def check() -> None:
    """Raise KeyboardInterrupt if Ctrl-C was pressed. Call this in waits and long-running loops."""
    event = requested.get()
    if event and event.is_set():
        raise KeyboardInterrupt
