"""Show messages and progress on stderr: progress bars in a terminal, plain lines in a log."""

import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING

import click

from hipbuild.base.events import INFO_PREFIX, Event, Listener, Message, Progress
from hipbuild.base.wording import format_duration, format_size
from hipbuild.cli.outcome import Outcome
from hipbuild.cli.text import styled

if TYPE_CHECKING:
    import rich.progress

# In a log, the time between status lines grows from 15 seconds to 5 minutes over the first 48
# minutes. It grows no further, because some CI services kill a job after 10 minutes of silence.
_SECONDS_BETWEEN_LINES = 15
_SLOWDOWN_SECONDS = 150
_MAX_SLOWDOWN = 20


@contextmanager
def display(outcome: Outcome) -> Iterator[Listener]:
    """Yield a thread-safe event listener that shows messages and progress on stderr.

    Hints are not shown at once. They are added to `outcome`, to be printed when the command ends.
    """
    listener = _Display(outcome)
    try:
        yield listener
    finally:
        listener.stop()


class _Display:
    def __init__(self, outcome: Outcome) -> None:
        self._outcome = outcome
        self._lock = threading.Lock()
        self._running: set[str] = set()
        is_terminal = sys.stderr and sys.stderr.isatty()
        self._screen = _ProgressBars() if is_terminal else _LogLines(self._lock)

    def __call__(self, event: Event) -> None:
        with self._lock, suppress(OSError):  # A closed stderr must not stop a build.
            if isinstance(event, Message):
                self._show_message(event)
            else:
                self._show_progress(event)

    def stop(self) -> None:
        with self._lock, suppress(OSError):
            self._screen.stop()

    def _show_message(self, message: Message) -> None:
        text = message.text.encode(errors="backslashreplace").decode()
        if message.level == "hint":
            self._outcome.hints.append(text)
        elif message.level == "warning":
            self._screen.write(f"{styled('warning:', 'yellow')} {text}")
        elif message.level == "note":
            self._screen.write(text)
        elif self._outcome.verbose:
            self._screen.write(INFO_PREFIX + text)

    def _show_progress(self, progress: Progress) -> None:
        if progress.ended:
            self._running.discard(progress.title)
        elif progress.title not in self._running:
            self._running.add(progress.title)
            self._show_message(Message(progress.title, "info"))
        self._screen.update(progress)


def _amount(progress: Progress) -> str:
    """Format a task's progress, such as "3 of 20" or "1.2 MB of 80 MB, 12 s left"."""
    format_amount = format_size if progress.unit == "bytes" else str
    done = format_amount(progress.done)
    if progress.total:
        return f"{done} of {format_amount(progress.total)}{_time_left(progress)}"
    return done if progress.done else ""


def _time_left(progress: Progress) -> str:
    # Build steps vary too much for an estimate, and so does the first second of a download.
    if not (progress.unit == "bytes" and progress.total and progress.done and progress.seconds > 1):
        return ""
    left = progress.seconds * (progress.total - progress.done) / progress.done
    return f", {format_duration(left)} left" if left >= 1 else ""


class _LogLines:
    """Shows progress when stderr is not a terminal, as a status line after each long silence."""

    def __init__(self, lock: threading.Lock) -> None:
        self._lock = lock
        self._tasks: dict[str, tuple[Progress, float]] = {}  # The latest event, and the start time.
        self._start_time = self._last_write_time = time.monotonic()
        self._stopped = threading.Event()
        threading.Thread(target=self._keep_alive, daemon=True).start()

    def write(self, line: str) -> None:
        self._last_write_time = time.monotonic()
        click.echo(line, err=True)

    def update(self, progress: Progress) -> None:
        if progress.ended:
            self._tasks.pop(progress.title, None)
        else:
            self._tasks[progress.title] = (progress, time.monotonic() - progress.seconds)
            self._write_status_if_due()

    def stop(self) -> None:
        self._tasks.clear()
        self._stopped.set()

    def _keep_alive(self) -> None:
        """Print status lines from a background thread, for silent tasks such as a long compile."""
        while not self._stopped.wait(_SECONDS_BETWEEN_LINES / 5):
            with self._lock, suppress(OSError):
                self._write_status_if_due()

    def _write_status_if_due(self) -> None:
        now = time.monotonic()
        slowdown = min(1 + (now - self._start_time) / _SLOWDOWN_SECONDS, _MAX_SLOWDOWN)
        if now - self._last_write_time < _SECONDS_BETWEEN_LINES * slowdown:
            return
        for progress, start_time in self._tasks.values():
            status = f"{progress.title}: {_amount(progress)}".removesuffix(": ")
            self.write(f"  {status} ({format_duration(now - start_time)} elapsed)")


class _ProgressBars:
    """Shows progress in a terminal, as one bar for each task while that task runs."""

    def __init__(self) -> None:
        self._bars: rich.progress.Progress | None = None
        self._task_ids: dict[str, rich.progress.TaskID] = {}

    def write(self, line: str) -> None:
        if self._bars:
            from rich.text import Text

            self._bars.console.print(Text.from_ansi(line), soft_wrap=True)
        else:
            click.echo(line, err=True)

    def update(self, progress: Progress) -> None:
        bars = self._bars = self._bars or _start_bars()
        if progress.title not in self._task_ids:
            self._task_ids[progress.title] = bars.add_task(progress.title, total=None, amount="")
        task_id = self._task_ids[progress.title]
        amount = _amount(progress)
        bars.update(task_id, completed=progress.done, total=progress.total, amount=amount)
        if progress.ended:
            bars.remove_task(self._task_ids.pop(progress.title))
            if not self._task_ids:
                self.stop()

    def stop(self) -> None:
        if self._bars:
            self._bars.stop()
            self._bars = None


def _start_bars() -> "rich.progress.Progress":
    from rich import progress as widgets
    from rich.console import Console
    from rich.table import Column

    console = Console(stderr=True)
    # In a narrow terminal, rich shrinks the bar first, since only its column may wrap.
    title = Column(no_wrap=True, max_width=max(10, console.width - 26))
    bars = widgets.Progress(
        widgets.TextColumn("  {task.description}", markup=False, table_column=title),
        widgets.BarColumn(bar_width=min(40, console.width // 5)),
        widgets.TextColumn("{task.fields[amount]}"),
        widgets.TimeElapsedColumn(table_column=Column(no_wrap=True)),
        console=console,
        transient=True,
        redirect_stdout=False,
    )
    bars.start()
    return bars
