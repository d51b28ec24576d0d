"""Results as lines of text."""

import shutil
import sys
import textwrap
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from hipbuild.checks.result import Check


_NARROWEST_TEXT = 24


class Verbatim(str):
    """Text that is never broken into lines, since it may be pasted."""


def table(rows: Sequence[Sequence[str]], indent: str = "") -> list[str]:
    """Lay out rows in columns. In a terminal, the last column is wrapped to the window."""
    if not rows:
        return []
    widths = [max(map(len, column)) for column in list(zip(*rows, strict=True))[:-1]]
    lines, window = [], _window()
    for *firsts, last in rows:
        lead = indent + "".join(
            f"{text:{width}}  " for text, width in zip(firsts, widths, strict=True)
        )
        first, *rest = _wrapped(last, window - len(lead)) if window else [last]
        lines += [f"{lead}{first}".rstrip(), *(" " * len(lead) + line for line in rest)]
    return lines


def headed_table(heading: Sequence[str], rows: Sequence[Sequence[str]]) -> list[str]:
    """Lay out rows under a heading. In too narrow a window, each row is a table of its own."""
    lines, window = table([heading, *rows]), _window()
    if not window or max(map(len, lines)) <= window:
        return lines
    lines = []
    for row in rows:
        lines += ["", *labelled(zip(heading, row, strict=True), indent="")]
    return lines[1:]


def labelled(rows: Iterable[tuple[str, object]], indent: str = "  ") -> list[str]:
    """Lay out values beside their labels, and leave out those that are empty."""
    return table([(label, str(value)) for label, value in rows if value], indent)


def _window() -> int | None:
    return shutil.get_terminal_size().columns if sys.stdout and sys.stdout.isatty() else None


def _wrapped(text: str, width: int) -> list[str]:
    if isinstance(text, Verbatim) or width < _NARROWEST_TEXT:
        return [text]
    return textwrap.wrap(text, width, break_long_words=False, break_on_hyphens=False) or [""]


def shown(place: Path | str) -> str:
    """Return a path as it is shown: relative if it lies below the current folder."""
    is_below = Path(place).is_relative_to(Path.cwd())
    return str(Path(place).relative_to(Path.cwd()) if is_below else place)


def check_rows(checks: Iterable["Check"]) -> list[tuple[str, str]]:
    """Return a row for each check. Those with the same status and detail share one."""
    names: dict[tuple[str, str], list[str]] = {}
    for check in checks:
        name = f"{check.name} ({check.target})" if check.target else check.name
        names.setdefault((check.status, check.detail), []).append(name)
    return [(status, f"{', '.join(each)}: {detail}") for (status, detail), each in names.items()]
