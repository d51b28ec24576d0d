"""A recipe's own checks, with their scripts read in, so that a manifest can carry them."""

from collections.abc import Iterable
from importlib.util import decode_source
from typing import Literal

import msgspec

from hipbuild.base.errors import InputError
from hipbuild.base.toml import read_user_file
from hipbuild.recipe.lookup import RecipeFile
from hipbuild.recipe.model import OwnCheck


class CheckScript(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """A recipe's own check, with the text of its script."""

    name: str
    runs: Literal["per-gpu", "per-target", "once"]
    imports: tuple[str, ...] = ()
    text: str = ""
    command: tuple[str, ...] = ()
    """In place of a text: a program of the artifact, and its arguments."""
    find: str | None = None
    expect: str | None = None
    writes_code: bool = False


def load_scripts(file: RecipeFile, checks: Iterable[OwnCheck]) -> tuple[CheckScript, ...]:
    """Read the script of each check."""
    return tuple(
        CheckScript(
            name=check.name,
            runs=check.runs,
            imports=check.imports,
            text=_read(file, check.name, check.script) if check.script else "",
            command=check.command,
            find=check.find,
            expect=check.expect,
            writes_code=check.writes_code,
        )
        for check in checks
    )


def _read(file: RecipeFile, check: str, script: str) -> str:
    # decode_source follows Python's own rules for encodings and line ends.
    path = file.locate(script)
    lead = f"{file.path}: the script of the check {check} cannot be read"
    hint = "name a Python file in UTF-8, relative to the recipe"
    try:
        return decode_source(read_user_file(path, code="bad-recipe"))
    except (InputError, SyntaxError, UnicodeError) as error:
        cause = error if isinstance(error, InputError) else f"{path}: {error}"
        raise InputError("bad-recipe", f"{lead}: {cause}", hint=hint) from error
