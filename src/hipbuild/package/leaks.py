"""Refuse an artifact into which the build has written a secret."""

from collections.abc import Mapping
from pathlib import Path
from typing import IO

from hipbuild.base import files
from hipbuild.base.errors import CheckError
from hipbuild.binaries.archive import members


def refuse_leaks(artifact: Path, secrets: Mapping[str, str]) -> None:
    """Search every member, and its name, for `secrets`, which are values by their names."""
    wanted = {name: value.strip().encode() for name, value in secrets.items()}
    if not wanted:
        return
    with members(artifact) as found:
        for member in found:
            names = f"{member.entry.name} {member.entry.linkname}".encode(errors="replace")
            content = member.open()
            leaked = _first_in(names, wanted) or (content and _first_in_file(content, wanted))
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
