"""Ctrl-C reaches only the main thread. This carries it to the others."""

import threading
from contextvars import ContextVar

requested: ContextVar[threading.Event | None] = ContextVar("requested", default=None)


class HangUp(KeyboardInterrupt):
    """The terminal is gone. What runs on other machines may go on."""


def check() -> None:
    """Raise KeyboardInterrupt after Ctrl-C. Whatever waits or works long calls this."""
    event = requested.get()
    if event and event.is_set():
        raise KeyboardInterrupt
