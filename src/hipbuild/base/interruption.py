"""Propagate Ctrl-C from the main thread, which alone receives it, to worker threads."""

import threading
from contextvars import ContextVar

requested: ContextVar[threading.Event | None] = ContextVar("requested", default=None)


class HangUp(KeyboardInterrupt):
    """Raised when the terminal is closed. Unlike after Ctrl-C, remote jobs may keep running."""


def check() -> None:
    """Raise KeyboardInterrupt if Ctrl-C was pressed. Call this in waits and long-running loops."""
    event = requested.get()
    if event and event.is_set():
        raise KeyboardInterrupt
