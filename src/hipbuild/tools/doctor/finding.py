"""One thing that the doctor has looked at."""

import shlex
from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Finding:
    """What was looked at, how it fared, and what would mend it."""

    name: str
    status: Literal["passed", "warning", "failed", "not-run"]
    detail: str
    cure: str | None = None
    """A line for a shell. Each warning and failure has one."""


def line_of(*words: object) -> str:
    """Return the words as one line for a shell."""
    return shlex.join(map(str, words))
