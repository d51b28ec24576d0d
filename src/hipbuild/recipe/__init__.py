"""Recipes: their format, where they are found, and what one means for a given build."""
