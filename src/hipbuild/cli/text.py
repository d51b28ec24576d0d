"""Results as lines of text."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from hipbuild.checks import Check


def table(rows: Sequence[Sequence[str]], indent: str = "") -> list[str]:
    """The last column is not padded: a kernel's name can be kilobytes long."""
    if not rows:
        return []
    widths = [*(max(map(len, column)) for column in list(zip(*rows, strict=True))[:-1]), 0]
    return [indent + "  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]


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
