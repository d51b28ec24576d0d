from .commands import recipe_for_project as recipe_for_project
