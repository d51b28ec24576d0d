"""Recipes: their format, where they are found, and what one means for a given build."""

from hipbuild.recipe.extend import anchored
from hipbuild.recipe.lookup import (
    RecipeFile,
    built_in_dir,
    is_recipe_path,
    load_recipe,
    recipe_named,
    recipe_paths,
)
from hipbuild.recipe.model import (
    CMakeStep,
    Condition,
    Kind,
    MakeStep,
    OptionValue,
    Recipe,
    Refusal,
    Requires,
    Source,
    Step,
    Verify,
)
from hipbuild.recipe.options import choose_options
from hipbuild.recipe.placeholders import (
    RUNTIME_HIP,
    as_pattern,
    expand,
    filled_in,
    names_in,
    reads_torch,
    values_for,
    version_values,
)
from hipbuild.recipe.resolve import Circumstances, Resolved, hip_meets, holds, resolve
from hipbuild.recipe.schema import json_schema
from hipbuild.recipe.scripts import CheckScript, load_scripts

__all__ = [
    "RUNTIME_HIP",
    "CMakeStep",
    "CheckScript",
    "Circumstances",
    "Condition",
    "Kind",
    "MakeStep",
    "OptionValue",
    "Recipe",
    "RecipeFile",
    "Refusal",
    "Requires",
    "Resolved",
    "Source",
    "Step",
    "Verify",
    "anchored",
    "as_pattern",
    "built_in_dir",
    "choose_options",
    "expand",
    "filled_in",
    "hip_meets",
    "holds",
    "is_recipe_path",
    "json_schema",
    "load_recipe",
    "load_scripts",
    "names_in",
    "reads_torch",
    "recipe_named",
    "recipe_paths",
    "resolve",
    "values_for",
    "version_values",
]
