"""Ctrl-C reaches only the main thread. This carries it to the others."""

import threading
from contextvars import ContextVar

requested: ContextVar[threading.Event | None] = ContextVar("requested", default=None)


def check() -> None:
    """For whatever waits or works long."""
    if (event := requested.get()) and event.is_set():
        raise KeyboardInterrupt
