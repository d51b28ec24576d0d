"""Recipes: their format, where they are found, and what one means for a given build."""

from hipbuild.recipe.lookup import RecipeFile, load_recipe
from hipbuild.recipe.model import CMakeStep, OptionValue, Patch, Recipe, Requires, Source, Verify
from hipbuild.recipe.options import choose_options
from hipbuild.recipe.placeholders import (
    RUNTIME_HIP,
    as_pattern,
    expand,
    names_in,
    reads_torch,
    values_for,
    version_values,
)
from hipbuild.recipe.resolve import Circumstances, Resolved, hip_meets, resolve
from hipbuild.recipe.scripts import CheckScript, load_scripts

__all__ = [
    "RUNTIME_HIP",
    "CMakeStep",
    "CheckScript",
    "Circumstances",
    "OptionValue",
    "Patch",
    "Recipe",
    "RecipeFile",
    "Requires",
    "Resolved",
    "Source",
    "Verify",
    "as_pattern",
    "choose_options",
    "expand",
    "hip_meets",
    "load_recipe",
    "load_scripts",
    "names_in",
    "reads_torch",
    "resolve",
    "values_for",
    "version_values",
]
