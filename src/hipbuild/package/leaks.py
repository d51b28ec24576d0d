"""Search an artifact for what the build must not write into it: a secret, or its own prefix."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import IO

from hipbuild.base import events, files
from hipbuild.base.errors import BuildError, CheckError
from hipbuild.base.wording import listed
from hipbuild.binaries.archive import members

_CURE = (
    "have the project find its files from the program's own place, by a setting or a patch; "
    "or drop what is not needed with binary.exclude"
)


def refuse_leaks(artifact: Path, secrets: Mapping[str, str]) -> None:
    """Search every member, and its name, for `secrets`, which are values by their names."""
    wanted = {name: value.strip().encode() for name, value in secrets.items()}
    if not wanted:
        return
    with members(artifact) as found:
        for member in found:
            names = f"{member.entry.name} {member.entry.linkname}".encode(errors="replace")
            content = member.open()
            leaked = _first_in(names, wanted)
            if content and not leaked:
                leaked = _first_in_file(content, wanted)
            if leaked:
                raise CheckError(
                    "secret-in-artifact",
                    f"the build wrote the secret {leaked} into {member.entry.name}, "
                    "so nothing is published",
                    hint="leave that file out with the recipe's `exclude`; or, if the value "
                    "belongs there, declare that it is no secret",
                )


def _first_in_file(file: IO[bytes], wanted: Mapping[str, bytes]) -> str | None:
    overlap, window = max(map(len, wanted.values())), b""
    while chunk := file.read(files.CHUNK):
        window = window[-overlap:] + chunk
        if name := _first_in(window, wanted):
            return name
    return None


def _first_in(content: bytes, wanted: Mapping[str, bytes]) -> str | None:
    return next((name for name, value in wanted.items() if value in content), None)


def report_baked_prefix(tree: Path, names: Sequence[str]) -> None:
    """Refuse scripts in bin/ that name the build's prefix, and warn of other files that do."""
    baked = [name for name in names if _holds(tree / name, os.fsencode(tree))]
    programs = [name for name in baked if name.startswith("bin/")]
    if scripts := [name for name in programs if files.starts_with(tree / name, b"#!")]:
        raise BuildError(
            "not-relocatable",
            f"the build's temporary {{prefix}} is written into {listed(scripts)}, "
            "which could not start once installed",
            hint=f'a script can reach it as "$(dirname "$0")/..": {_CURE}',
        )
    if baked:
        events.warn(
            f"the build's temporary {{prefix}} is written into {listed(baked)}, "
            f"and nothing will be found there; {_CURE}"
        )


def _holds(path: Path, text: bytes) -> bool:
    with path.open("rb") as file:
        return bool(_first_in_file(file, {"text": text}))
