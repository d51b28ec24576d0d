"""The job budget: a compiler runs only while it holds one of the pool's slots.

A slot is a locked file, and not a token in make's kind of pipe, which a killed holder would lose.
"""

import fcntl
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

# A short wait ends promptly. In a long one, polling that often would take a twentieth of a CPU.
_FIRST_PAUSE, _LONGEST_PAUSE, _GROWTH = 0.005, 0.05, 1.05


def make_slots(pool: Path, count: int) -> None:
    """Give a new pool `count` slots."""
    (pool / "slots").mkdir()
    for number in range(count):
        (pool / "slots" / str(number)).touch()


@contextmanager
def turn(lock_file: Path) -> Iterator[None]:
    """Wait for a lock, and hold it. If its folder is gone or has no locks, go on without."""
    with ExitStack() as stack:
        with suppress(OSError):
            fcntl.flock(stack.enter_context(lock_file.open("ab")), fcntl.LOCK_EX)
        yield


@contextmanager
def slot(pool: str) -> Iterator[None]:
    """Wait for one of the pool's slots, and hold it."""
    with ExitStack() as stack:
        # Only the first in line polls.
        with turn(Path(pool, "line")), suppress(OSError):
            paths, pause = list(Path(pool, "slots").iterdir()), _FIRST_PAUSE
            while not any(_take(path, stack) for path in paths):
                time.sleep(pause)
                pause = min(pause * _GROWTH, _LONGEST_PAUSE)
        yield


@contextmanager
def every_slot(pool: str) -> Iterator[None]:
    """Wait for all of the pool's slots, and hold them."""
    with ExitStack() as stack:
        with turn(Path(pool, "line")):
            for path in Path(pool, "slots").iterdir():
                stack.enter_context(turn(path))
        yield


def _take(path: Path, stack: ExitStack) -> bool:
    with ExitStack() as attempt, suppress(BlockingIOError):
        fcntl.flock(attempt.enter_context(path.open("ab")), fcntl.LOCK_EX | fcntl.LOCK_NB)
        stack.push(attempt.pop_all())
        return True
    return False
