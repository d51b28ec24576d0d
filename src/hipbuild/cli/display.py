"""Draw the library's events on stderr: bars in a terminal, and a few plain lines in a log."""

import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING

import click

from hipbuild.base.events import Event, Listener, Message, Progress
from hipbuild.base.wording import duration_text, size_text

if TYPE_CHECKING:
    import rich.progress

_SECONDS_BETWEEN_LINES = 10
_NEVER = float("-inf")


@contextmanager
def display() -> Iterator[Listener]:
    """Yield a listener that draws events, from any thread."""
    draw = _Bars() if sys.stderr and sys.stderr.isatty() else _Lines()
    lock = threading.Lock()

    def one_at_a_time(event: Event) -> None:
        with lock, suppress(OSError):  # A build goes on though nobody reads of it.
            draw(event)

    try:
        yield one_at_a_time
    finally:
        with suppress(OSError):
            draw.stop()


def _text(message: Message) -> str:
    text = f"warning: {message.text}" if message.level == "warning" else message.text
    return text.encode(errors="backslashreplace").decode()


def _amount(progress: Progress) -> str:
    show = size_text if progress.unit == "bytes" else str
    if progress.total:
        return f"{show(progress.done)} of {show(progress.total)}{_time_left(progress)}"
    return show(progress.done) if progress.done else ""


def _time_left(progress: Progress) -> str:
    # Steps differ too much in length to tell, and a first second says little of a download.
    if not (progress.unit == "bytes" and progress.total and progress.done and progress.seconds > 1):
        return ""
    left = progress.seconds * (progress.total - progress.done) / progress.done
    return f", {duration_text(left)} left" if left >= 1 else ""


class _Lines:
    def __init__(self) -> None:
        self._last_shown: dict[str, float] = {}
        self._last_line = time.monotonic()
        self._stopped = threading.Event()
        threading.Thread(target=self._break_silences, daemon=True).start()

    def __call__(self, event: Event) -> None:
        if isinstance(event, Message):
            self._show(_text(event))
        elif event.ended:
            self._last_shown.pop(event.title, None)
        elif time.monotonic() - self._last_shown.get(event.title, _NEVER) >= _SECONDS_BETWEEN_LINES:
            self._last_shown[event.title] = time.monotonic()
            self._show(f"  {event.title}: {_amount(event)}".removesuffix(": "))

    def stop(self) -> None:
        self._stopped.set()

    def _show(self, line: str) -> None:
        self._last_line = time.monotonic()
        click.echo(line, err=True)

    def _break_silences(self) -> None:
        """Say that the last task goes on, ever more rarely: a job may be queued for hours."""
        told = 0.0
        while not self._stopped.wait(_SECONDS_BETWEEN_LINES / 2):
            silence = time.monotonic() - self._last_line
            told = told if silence > told else 0
            titles = list(self._last_shown)
            if titles and silence > max(2 * told, 1.5 * _SECONDS_BETWEEN_LINES):
                told = silence
                with suppress(OSError):
                    click.echo(f"  {titles[-1]}: still at it, after {silence:.0f} s", err=True)


class _Bars:
    def __init__(self) -> None:
        self._progress: rich.progress.Progress | None = None
        self._tasks: dict[str, rich.progress.TaskID] = {}

    def __call__(self, event: Event) -> None:
        if isinstance(event, Progress):
            self._draw(event)
        elif self._progress:
            self._progress.console.out(_text(event), highlight=False)
        else:
            click.echo(_text(event), err=True)

    def _draw(self, event: Progress) -> None:
        progress = self._progress = self._progress or _start_bars()
        if event.title not in self._tasks:
            self._tasks[event.title] = progress.add_task(event.title, total=None, amount="")
        task = self._tasks[event.title]
        progress.update(task, completed=event.done, total=event.total, amount=_amount(event))
        if event.ended:
            progress.remove_task(self._tasks.pop(event.title))
            if not self._tasks:
                self.stop()

    def stop(self) -> None:
        if self._progress:
            self._progress.stop()
            self._progress = None


def _start_bars() -> "rich.progress.Progress":
    from rich import progress as widgets
    from rich.console import Console
    from rich.table import Column

    console = Console(stderr=True)
    title = Column(no_wrap=True, max_width=max(10, console.width * 4 // 5 - 30))
    progress = widgets.Progress(
        widgets.TextColumn("  {task.description}", markup=False, table_column=title),
        widgets.BarColumn(bar_width=min(40, console.width // 5)),
        widgets.TextColumn("{task.fields[amount]}"),
        widgets.TimeElapsedColumn(table_column=Column(no_wrap=True)),
        console=console,
        transient=True,
        redirect_stdout=False,
    )
    progress.start()
    return progress
