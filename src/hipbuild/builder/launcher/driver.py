"""Ask clang's driver which programs it would run."""

import os
import re
import subprocess

_QUOTED = r'"((?:\\.|[^"\\])*)"'
_STEP = re.compile(rf"^(?: {_QUOTED})+$", re.MULTILINE | re.DOTALL)


def steps_of(command: list[str]) -> list[list[str]]:
    """Return the commands that `command` stands for, or none if the driver refuses it."""
    listing = subprocess.run([*command, "-###"], capture_output=True, check=False)
    lines = _STEP.finditer(os.fsdecode(listing.stderr)) if listing.returncode == 0 else ()
    return [words_of(line[0]) for line in lines]


def words_of(line: str) -> list[str]:
    """Split a command as the driver prints it."""
    words = re.findall(rf"{_QUOTED}|(\S+)", line, re.DOTALL)
    return [plain or re.sub(r"\\(.)", r"\1", quoted, flags=re.DOTALL) for quoted, plain in words]
