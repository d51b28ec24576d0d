"""For those who write recipes: draft one, see and try it, and go on from a failed build."""

from hipbuild.authoring.draft import write_draft
from hipbuild.authoring.failure_choice import find_failed_build
from hipbuild.authoring.patch_trial import try_recipe
from hipbuild.authoring.shell import lines_for_recipe, open_shell, save_patch
from hipbuild.authoring.show import RecipeEntry, as_toml, list_recipes, resolved_table

__all__ = [
    "RecipeEntry",
    "as_toml",
    "find_failed_build",
    "lines_for_recipe",
    "list_recipes",
    "open_shell",
    "resolved_table",
    "save_patch",
    "try_recipe",
    "write_draft",
]
