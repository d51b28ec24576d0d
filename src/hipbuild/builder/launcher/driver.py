"""Ask clang's driver which programs it would run."""

import os
import re
import subprocess

_QUOTED = r'"((?:\\.|[^"\\])*)"'
_STEP = re.compile(rf"^(?: {_QUOTED})+$", re.MULTILINE | re.DOTALL)


def steps_of(command: list[str]) -> list[list[str]]:
    """Return the subcommands that `command` would run, or an empty list if clang rejects it."""
    listing = subprocess.run([*command, "-###"], capture_output=True, check=False)
    lines = _STEP.finditer(os.fsdecode(listing.stderr)) if listing.returncode == 0 else ()
    return [split_command(line[0]) for line in lines]


def split_command(line: str) -> list[str]:
    """Split a command line that clang's driver has printed into its arguments."""
    tokens = re.findall(rf"{_QUOTED}|(\S+)", line, re.DOTALL)
    return [plain or re.sub(r"\\(.)", r"\1", quoted, flags=re.DOTALL) for quoted, plain in tokens]
