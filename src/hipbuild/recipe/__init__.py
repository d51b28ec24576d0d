"""Recipes: their format, where they are found, and what one means for a given build."""

from hipbuild.recipe.lookup import RecipeFile, load_recipe
from hipbuild.recipe.model import CMakeStep, OptionValue, Patch, Recipe, Requires, Source, Verify
from hipbuild.recipe.options import choose_options
from hipbuild.recipe.placeholders import expand, names_in, values_for
from hipbuild.recipe.resolve import Circumstances, Resolved, hip_meets, resolve

__all__ = [
    "CMakeStep",
    "Circumstances",
    "OptionValue",
    "Patch",
    "Recipe",
    "RecipeFile",
    "Requires",
    "Resolved",
    "Source",
    "Verify",
    "choose_options",
    "expand",
    "hip_meets",
    "load_recipe",
    "names_in",
    "resolve",
    "values_for",
]
