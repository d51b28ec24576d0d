"""The result of one of doctor's checks."""

import shlex
from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Finding:
    """The name of a check, its result, and the fix if it found a problem."""

    name: str
    status: Literal["passed", "warning", "failed", "not-run"]
    detail: str
    cure: str | None = None
    """A shell command that fixes the problem. Every warning and failure has one."""


def shell_command(*arguments: object) -> str:
    """Quote and join arguments into a shell command."""
    return shlex.join(map(str, arguments))
