"""Ask clang's driver which programs it would run."""

import os
import re
import subprocess

_WORD = r' "((?:\\.|[^"\\])*)"'
_STEP = re.compile(rf"^(?:{_WORD})+$", re.MULTILINE | re.DOTALL)


def steps_of(command: list[str]) -> list[list[str]]:
    """Return the commands that `command` stands for, or none if the driver refuses it."""
    listing = subprocess.run([*command, "-###"], capture_output=True, check=False)
    lines = _STEP.finditer(os.fsdecode(listing.stderr)) if listing.returncode == 0 else ()
    return [list(map(_unescaped, re.findall(_WORD, line[0], re.DOTALL))) for line in lines]


def _unescaped(word: str) -> str:
    return re.sub(r"\\(.)", r"\1", word, flags=re.DOTALL)
