"""Choose among the wordings of a cause or a cure, and fill in the one that is chosen."""

import re
import shlex
from collections.abc import Mapping, Sequence
from contextlib import suppress

_GUARD = re.compile(r"if ([\w=.-]+): ")


class ShellText(str):
    """Part of a command whose words are quoted already."""


def holds(condition: str, clues: Mapping[str, str]) -> bool:
    """Tell whether `name` is known, or whether `name=value` is true."""
    name, _, value = condition.partition("=")
    return clues.get(name) == value if value else name in clues


def most_telling(wordings: Sequence[str], clues: Mapping[str, str]) -> str:
    """Return the first wording whose condition holds and whose names are all known."""
    for wording in wordings[:-1]:
        guard = _GUARD.match(wording)
        if not guard or holds(guard[1], clues):
            with suppress(KeyError):
                return _filled(wording[guard.end() :] if guard else wording, clues)
    return _filled(wordings[-1], clues)


def _filled(wording: str, clues: Mapping[str, str]) -> str:
    quoted = {
        name: value if isinstance(value, ShellText) else shlex.quote(value)
        for name, value in clues.items()
    }
    parts = wording.split("`")  # Prose, and a command between each two.
    filled = (part.format_map(quoted if place % 2 else clues) for place, part in enumerate(parts))
    return "`".join(filled)


def split_cure(cure: str) -> tuple[str, str | None]:
    """Return a cure's advice, and the command that it ends with, if it ends with one."""
    advice, mark, command = cure.rpartition(": `")
    is_last = mark and command.endswith("`") and command.count("`") == 1
    return (advice, command[:-1]) if is_last else (cure, None)
