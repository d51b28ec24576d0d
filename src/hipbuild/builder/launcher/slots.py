"""Limit the number of compilers that run at once, across processes.

A pool is a directory with one file, or slot, for each allowed job. A compiler runs only while its
launcher holds a lock on a slot. A token in a pipe, as in make's jobserver, would be lost if its
holder were killed. To avoid deadlocks, never wait for another lock while holding a slot.
"""

import fcntl
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

# Poll often at first, so a short wait ends promptly. Keeping that rate would use 5% of a CPU.
_FIRST_PAUSE = 0.005
_LONGEST_PAUSE = 0.05
_GROWTH = 1.05


def make_slots(pool: Path, count: int) -> None:
    """Create a lock file in the directory `pool` for each of `count` concurrent jobs."""
    (pool / "slots").mkdir()
    for number in range(count):
        (pool / "slots" / str(number)).touch()


@contextmanager
def exclusive_lock(lock_file: Path) -> Iterator[None]:
    """Wait for a lock on the file, and hold it. Continue without it if locking fails."""
    with ExitStack() as stack:
        with suppress(OSError):
            fcntl.flock(stack.enter_context(lock_file.open("ab")), fcntl.LOCK_EX)
        yield


@contextmanager
def slot(pool: str) -> Iterator[None]:
    """Wait until the job limit allows another job, and count the `with` block as that job."""
    with ExitStack() as stack:
        # Waiters queue on this lock, so only the first one polls.
        with exclusive_lock(Path(pool, "line")), suppress(OSError):
            paths = list(Path(pool, "slots").iterdir())
            pause = _FIRST_PAUSE
            while not any(_try_to_lock(path, stack) for path in paths):
                time.sleep(pause)
                pause = min(pause * _GROWTH, _LONGEST_PAUSE)
        yield


@contextmanager
def every_slot(pool: str) -> Iterator[None]:
    """Wait until no job in `pool` is running, and let none start during the `with` block."""
    with ExitStack() as stack:
        with exclusive_lock(Path(pool, "line")):
            for path in Path(pool, "slots").iterdir():
                stack.enter_context(exclusive_lock(path))
        yield


def _try_to_lock(path: Path, stack: ExitStack) -> bool:
    with ExitStack() as attempt, suppress(BlockingIOError):
        fcntl.flock(attempt.enter_context(path.open("ab")), fcntl.LOCK_EX | fcntl.LOCK_NB)
        stack.push(attempt.pop_all())
        return True
    return False
