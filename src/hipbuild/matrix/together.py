"""Run builds side by side. How many compilers they run is up to the launcher's slots."""

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextvars import copy_context

from hipbuild.base import interruption


def run_together(tasks: Sequence[Callable[[], None]], at_once: int) -> None:
    """Run the tasks in threads. If one raises, or on Ctrl-C, stop the others and wait for them."""
    if min(len(tasks), at_once) <= 1:
        for task in tasks:
            task()
        return
    stop = threading.Event()

    def run(task: Callable[[], None]) -> None:
        interruption.requested.set(stop)
        interruption.check()
        task()

    with ThreadPoolExecutor(at_once) as threads:
        try:
            for future in as_completed([threads.submit(copy_context().run, run, t) for t in tasks]):
                future.result()
        finally:
            stop.set()
