"""One thing that the doctor has looked at."""

import shlex
from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Finding:
    name: str
    status: Literal["passed", "warning", "failed", "not-run"]
    detail: str
    cure: str | None = None
    """A line for a shell. Each warning and failure has one."""


def line_of(*words: object) -> str:
    return shlex.join(map(str, words))
