"""Check that an artifact contains no secrets, and no hard-coded install prefix."""

import os
from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from typing import IO

from hipbuild.base import files
from hipbuild.base.errors import BuildError, CheckError
from hipbuild.base.wording import format_list
from hipbuild.gpu.binaries.archive import members

_RELOCATION_HINT = (
    "configure or patch the project to find its files relative to the program, as a script does "
    'with "$(dirname "$0")/.."; or exclude the file with binary.exclude; or, if the file never '
    'uses that path, list it in verify.unused-prefix = ["PATTERN"]'
)


def refuse_leaks(artifact: Path, secrets: Mapping[str, str]) -> None:
    """Raise if the name or content of a file in the artifact contains a value from `secrets`."""
    needles = {name: value.strip().encode() for name, value in secrets.items()}
    if not needles:
        return
    with members(artifact) as found:
        for member in found:
            names = f"{member.entry.name} {member.entry.linkname}".encode(errors="replace")
            content = member.open()
            leaked = _first_in(names, needles)
            if content and not leaked:
                leaked = _first_in_file(content, needles)
            if leaked:
                raise CheckError(
                    "secret-in-artifact",
                    f"the build wrote the secret {leaked} into {member.entry.name}, "
                    "so nothing is published",
                    hint="remove that file with the recipe's `exclude`; or, if the value "
                    "belongs there, declare that it is not a secret",
                )


def _first_in_file(file: IO[bytes], needles: Mapping[str, bytes]) -> str | None:
    overlap, window = max(map(len, needles.values())), b""
    while chunk := file.read(files.CHUNK):
        window = window[-overlap:] + chunk
        if name := _first_in(window, needles):
            return name
    return None


def _first_in(content: bytes, needles: Mapping[str, bytes]) -> str | None:
    return next((name for name, value in needles.items() if value in content), None)


def refuse_baked_prefix(
    tree: Path, names: Sequence[str], nominal_prefix: Path, exempt: Sequence[str]
) -> None:
    """Raise if a file hard-codes the build's prefix, and so would break when installed elsewhere.

    `tree` is the build's temporary prefix, and `nominal_prefix` is the install prefix that was
    passed to CMake. Files that match an `exempt` pattern are skipped.
    """
    searched = [name for name in names if not any(fnmatchcase(name, pattern) for pattern in exempt)]
    # CMake also writes its prefix into files that only other builds read, so search only code.
    code = [name for name in searched if _is_code(tree / name)]
    for description, text, candidates in (
        ("the build's temporary {prefix}", str(tree), searched),
        (f"the prefix {nominal_prefix}", f"{nominal_prefix}/", code),
    ):
        if affected := [name for name in candidates if _contains(tree / name, os.fsencode(text))]:
            raise BuildError(
                "not-relocatable",
                f"{description} is hard-coded in {format_list(affected)}, "
                "but that path will not exist after installation",
                hint=_RELOCATION_HINT,
            )


def _is_code(path: Path) -> bool:
    return files.starts_with(path, b"\x7fELF") or files.starts_with(path, b"#!")


def _contains(path: Path, text: bytes) -> bool:
    with path.open("rb") as file:
        return bool(_first_in_file(file, {"text": text}))
