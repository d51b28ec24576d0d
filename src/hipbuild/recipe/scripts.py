"""A recipe's own checks, with their scripts read in, so that a manifest can carry them."""

import tokenize
from typing import Literal

import msgspec

from hipbuild.errors import InputError
from hipbuild.recipe.lookup import RecipeFile
from hipbuild.recipe.model import OwnCheck
from hipbuild.recipe.resolve import Resolved


class CheckScript(msgspec.Struct, frozen=True, kw_only=True):
    name: str
    runs: Literal["per-gpu", "per-target", "once"]
    imports: tuple[str, ...]
    text: str


def load_scripts(file: RecipeFile, resolved: Resolved) -> tuple[CheckScript, ...]:
    return tuple(
        CheckScript(name=c.name, runs=c.runs, imports=c.imports, text=_read(file, c))
        for c in resolved.checks
    )


def _read(file: RecipeFile, check: OwnCheck) -> str:
    path = file.locate(check.script)
    try:
        with tokenize.open(path) as script:
            return script.read()
    except (OSError, SyntaxError, UnicodeError) as error:
        raise InputError(
            "bad-recipe",
            f"{file.path}: the script of the check {check.name} cannot be read: "
            f"{path}: {getattr(error, 'strerror', error)}",
            hint="name a Python file in UTF-8, relative to the recipe",
        ) from error
