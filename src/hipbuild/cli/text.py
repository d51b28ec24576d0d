"""Format results as lines of text."""

import os
import shutil
import sys
import textwrap
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import click

if TYPE_CHECKING:
    from hipbuild.checks.result import Check


_MIN_WRAP_WIDTH = 24


class Verbatim(str):
    """Text that is never wrapped, because the user may copy and paste it."""


def table(rows: Sequence[Sequence[str]], indent: str = "") -> list[str]:
    """Align rows in columns. In a terminal, the last column is wrapped to fit."""
    if not rows:
        return []
    widths = _column_widths(rows)[:-1]
    terminal_width = _terminal_width()
    lines = []
    for *cells, last in rows:
        prefix = indent + "".join(
            f"{cell:{width}}  " for cell, width in zip(cells, widths, strict=True)
        )
        first, *rest = _wrap(last, terminal_width - len(prefix)) if terminal_width else [last]
        lines += [f"{prefix}{first}".rstrip(), *(" " * len(prefix) + line for line in rest)]
    return lines


def headed_table(
    heading: Sequence[str], rows: Sequence[Sequence[str]], optional: Sequence[str] = ()
) -> list[str]:
    """Format rows as a table with column headings.

    If the terminal is too narrow, the `optional` columns are hidden in that order, as long as the
    rows stay distinct. If the table still does not fit, each row is shown in full as a list.
    """
    hidden: list[str] = []
    for column in optional:
        if _fits(table(_without(hidden, heading, rows))):
            break
        if len(set(_without([*hidden, column], heading, rows))) > len(rows):
            hidden.append(column)
    lines = table(_without(hidden, heading, rows))
    if _fits(lines):
        return [*lines, f"(use -v to also show: {', '.join(hidden)})"] if hidden else lines
    lines = []
    for row in rows:
        lines += ["", *labelled(zip(heading, row, strict=True), indent="")]
    return lines[1:]


def _without(
    columns: Sequence[str], heading: Sequence[str], rows: Sequence[Sequence[str]]
) -> list[tuple[str, ...]]:
    """Return a table's heading and rows as one list, with the named `columns` removed."""
    indices = [index for index, name in enumerate(heading) if name not in columns]
    return [tuple(row[index] for index in indices) for row in (heading, *rows)]


def _fits(lines: Sequence[str]) -> bool:
    terminal_width = _terminal_width()
    return not terminal_width or max(map(len, lines)) <= terminal_width


def labelled(rows: Iterable[tuple[str, object]], indent: str = "  ") -> list[str]:
    """Format (label, value) pairs as two aligned columns, omitting pairs with an empty value."""
    return table([(label, str(value)) for label, value in rows if value], indent)


def fits_terminal(rows: Sequence[Sequence[str]]) -> bool:
    """Return whether a table fits without wrapping. In a pipe or a file, it always does."""
    terminal_width = _terminal_width()
    widths = _column_widths(rows)
    return not terminal_width or sum(widths) + 2 * (len(widths) - 1) <= terminal_width


def _column_widths(rows: Sequence[Sequence[str]]) -> list[int]:
    return [max(map(len, column)) for column in zip(*rows, strict=True)]


def _terminal_width() -> int | None:
    return shutil.get_terminal_size().columns if sys.stdout and sys.stdout.isatty() else None


def _wrap(text: str, width: int) -> list[str]:
    if isinstance(text, Verbatim) or width < _MIN_WRAP_WIDTH:
        return [text]
    return textwrap.wrap(text, width, break_long_words=False, break_on_hyphens=False) or [""]


def styled(label: str, color: str) -> str:
    """Color a label such as "error:", unless NO_COLOR is set. click removes color in a pipe."""
    return label if os.environ.get("NO_COLOR") else click.style(label, fg=color, bold=True)


def display_path(path: Path | str) -> str:
    """Return a path for display: relative if it is inside the current directory."""
    is_inside = Path(path).is_relative_to(Path.cwd())
    return str(Path(path).relative_to(Path.cwd()) if is_inside else path)


def check_rows(checks: Iterable["Check"]) -> list[tuple[str, str]]:
    """Return (status, description) rows for check results, merging those with the same outcome."""
    groups: dict[tuple[str, str], list[str]] = {}
    for check in checks:
        name = f"{check.name} ({check.target})" if check.target else check.name
        groups.setdefault((check.status, check.detail), []).append(name)
    return [(status, f"{', '.join(names)}: {detail}") for (status, detail), names in groups.items()]


def confirm(question: str) -> bool:
    """Ask a yes-or-no question. Without a terminal, the answer is no."""
    is_terminal = all(stream and stream.isatty() for stream in (sys.stdin, sys.stderr))
    return is_terminal and click.confirm(question, err=True)
