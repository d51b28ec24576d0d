"""Run tasks concurrently, stopping all of them on a failure or Ctrl-C."""

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from contextvars import copy_context

from hipbuild.base import interruption

_POLL_SECONDS = 0.2


def run_concurrently(tasks: Sequence[Callable[[], object]], at_once: int) -> None:
    """Run `tasks` in up to `at_once` threads.

    If a task raises, or on Ctrl-C, interrupt the other tasks and wait for them to end.
    """
    if min(len(tasks), at_once) <= 1:
        for task in tasks:
            task()
        return
    stop = threading.Event()

    def run(task: Callable[[], object]) -> None:
        interruption.requested.set(stop)
        interruption.check()
        task()

    with ThreadPoolExecutor(at_once) as threads:
        try:
            pending = {threads.submit(copy_context().run, run, task) for task in tasks}
            while pending:
                interruption.check()  # This call may itself be running in a worker thread.
                done, pending = wait(pending, _POLL_SECONDS, FIRST_EXCEPTION)
                for future in done:
                    future.result()
        finally:
            stop.set()
