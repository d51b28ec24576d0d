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
    """Never broken into lines, since it may be pasted."""


def table(rows: Sequence[Sequence[str]], indent: str = "") -> list[str]:
    """In a terminal, the last column is wrapped to the window."""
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
    """In a window that is too narrow for it, each row is a table of its own."""
    lines, window = table([heading, *rows]), _window()
    if not window or max(map(len, lines)) <= window:
        return lines
    pairs = ([pair for pair in zip(heading, row, strict=True) if pair[1]] for row in rows)
    return [line for each in pairs for line in ("", *table(each))][1:]


def _window() -> int | None:
    return shutil.get_terminal_size().columns if sys.stdout and sys.stdout.isatty() else None


def _wrapped(text: str, width: int) -> list[str]:
    if isinstance(text, Verbatim) or width < _NARROWEST_TEXT:
        return [text]
    return textwrap.wrap(text, width, break_long_words=False, break_on_hyphens=False) or [""]


def shown(place: Path | str) -> str:
    is_below = Path(place).is_relative_to(Path.cwd())
    return str(Path(place).relative_to(Path.cwd()) if is_below else place)


def check_rows(checks: Iterable["Check"]) -> list[tuple[str, str]]:
    """Checks that did not run for one reason share a line."""
    names: dict[tuple[str, str], list[str]] = {}
    for check in checks:
        name = f"{check.name} ({check.target})" if check.target else check.name
        names.setdefault((check.status, check.detail), []).append(name)
    return [(status, f"{', '.join(each)}: {detail}") for (status, detail), each in names.items()]
