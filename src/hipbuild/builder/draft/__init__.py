"""Generate a recipe, called a draft, for a project that has none, by reading its build files."""
