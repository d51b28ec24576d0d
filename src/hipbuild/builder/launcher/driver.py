"""Ask clang's driver which programs it would run, and recognize why a compiler failed."""

import os
import re
import subprocess

_QUOTED = r'"((?:\\.|[^"\\])*)"'
_STEP = re.compile(rf"^(?: {_QUOTED})+$", re.MULTILINE | re.DOTALL)
_OUT_OF_RESOURCES = re.compile(
    rb"Killed|No space left|quota exceeded|out of memory|memory exhausted"
)
_KILLED = (-9, 128 + 9)


def steps_of(command: list[str]) -> list[list[str]]:
    """Return the subcommands that `command` would run, or an empty list if clang rejects it."""
    listing = subprocess.run([*command, "-###"], capture_output=True, check=False)
    lines = _STEP.finditer(os.fsdecode(listing.stderr)) if listing.returncode == 0 else ()
    return [split_command(line[0]) for line in lines]


def split_command(line: str) -> list[str]:
    """Split a command line that clang's driver has printed into its arguments."""
    tokens = re.findall(rf"{_QUOTED}|(\S+)", line, re.DOTALL)
    return [plain or re.sub(r"\\(.)", r"\1", quoted, flags=re.DOTALL) for quoted, plain in tokens]


def ran_out_of_resources(status: int, messages: bytes) -> bool:
    """Return whether a compiler was killed, or failed for lack of memory or disk space."""
    return status in _KILLED or bool(status and _OUT_OF_RESOURCES.search(messages))


def check_resources(result: "subprocess.CompletedProcess[bytes]", action: str) -> None:
    """Raise an OSError if a compiler ran out of resources while doing `action`.

    After other failures, the launcher compiles without a precompiled header. That can change the
    object, so it must not depend on how much memory or disk space is free.
    """
    if ran_out_of_resources(result.returncode, result.stderr):
        reason = os.fsdecode(result.stderr).strip() if result.returncode > 0 else "Killed"
        raise OSError(f"failed to {action}: {reason or 'Killed'}")
