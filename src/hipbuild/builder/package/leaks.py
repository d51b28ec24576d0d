"""Search an artifact for what the build must not write into it: a secret, or its own prefix."""

import os
from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from typing import IO

from hipbuild.base import files
from hipbuild.base.errors import BuildError, CheckError
from hipbuild.base.wording import listed
from hipbuild.gpu.binaries.archive import members

_CURE = (
    "have the project find its files from the program's own place, by a setting or a patch, as "
    'a script does with "$(dirname "$0")/.."; or drop the file with binary.exclude; or, if it '
    'never uses that path, name it in verify.unused-prefix = ["PATTERN"]'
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


def refuse_baked_prefix(
    tree: Path, names: Sequence[str], nominal_prefix: Path, exempt: Sequence[str]
) -> None:
    """Refuse files that would look for others where the build put them, and not where they are.

    `tree` is the build's temporary prefix, and `nominal_prefix` the one that CMake was told.
    """
    searched = [name for name in names if not any(fnmatchcase(name, each) for each in exempt)]
    # CMake writes its prefix into files for other builds too, which no program reads.
    code = [name for name in searched if _is_code(tree / name)]
    for what, text, suspects in (
        ("the build's temporary {prefix}", str(tree), searched),
        (f"the prefix {nominal_prefix}", f"{nominal_prefix}/", code),
    ):
        if baked := [name for name in suspects if _holds(tree / name, os.fsencode(text))]:
            raise BuildError(
                "not-relocatable",
                f"{what} is written into {listed(baked)}, "
                "which would find nothing there once installed",
                hint=_CURE,
            )


def _is_code(path: Path) -> bool:
    return files.starts_with(path, b"\x7fELF") or files.starts_with(path, b"#!")


def _holds(path: Path, text: bytes) -> bool:
    with path.open("rb") as file:
        return bool(_first_in_file(file, {"text": text}))
