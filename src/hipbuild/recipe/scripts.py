"""Read the scripts of a recipe's checks, so that they can be stored in a manifest."""

from collections.abc import Iterable
from importlib.util import decode_source
from typing import Literal

import msgspec

from hipbuild.base.errors import InputError
from hipbuild.base.toml import read_user_file
from hipbuild.recipe.lookup import RecipeFile
from hipbuild.recipe.model import RecipeCheck


class CheckScript(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """A check that a recipe defines, with the text of its script."""

    name: str
    runs: Literal["per-gpu", "per-target", "once"]
    imports: tuple[str, ...] = ()
    text: str = ""
    command: tuple[str, ...] = ()
    """A program in the artifact and its arguments, to run instead of a script."""
    find: str | None = None
    expect: str | None = None
    writes_code: bool = False


def load_scripts(file: RecipeFile, checks: Iterable[RecipeCheck]) -> tuple[CheckScript, ...]:
    """Return a recipe's `checks` with the text of their script files read in."""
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
    # decode_source follows Python's own rules for encodings and line endings.
    path = file.locate(script)
    message = f"{file.path}: failed to read the script of check {check}"
    hint = "specify a UTF-8 Python file, relative to the recipe"
    try:
        return decode_source(read_user_file(path, code="bad-recipe"))
    except (InputError, SyntaxError, UnicodeError) as error:
        cause = error if isinstance(error, InputError) else f"{path}: {error}"
        raise InputError("bad-recipe", f"{message}: {cause}", hint=hint) from error
