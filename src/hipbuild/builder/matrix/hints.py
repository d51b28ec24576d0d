"""Extend the error hints of a build that has no recipe file."""

import re
import shlex

from hipbuild.base.errors import BuildError, HipbuildError
from hipbuild.base.redaction import for_display
from hipbuild.builder.plan.spec import BuildSpec

_MENTIONS_RECIPE = re.compile(r"\b(?:the recipe|a patch|needs a port)\b")


def add_hint_to_create_recipe(error: HipbuildError, spec: BuildSpec) -> None:
    """Add advice to run `hipbuild recipe new` to a build error whose fix is to edit a recipe."""
    mentions_recipe = _MENTIONS_RECIPE.search(f"{error.hint}\n{error.detail}")
    if not (isinstance(error, BuildError) and mentions_recipe) or "recipe new" in error.hint:
        return
    recipe = spec.file.recipe
    command = ["hipbuild", "recipe", "new", for_display(spec.project or ".")]
    if recipe.kind == "binary":
        command += ["--kind", "binary"]
    advice = (
        f"to get a recipe for these changes, run `{shlex.join(command)}`, "
        f"and then build {recipe.name}.toml"
    )
    fix, separator, log = error.hint.partition("the full log is ")
    parts = (fix.removesuffix("; "), advice, separator + log)
    error.hint = "; ".join(filter(None, parts))
