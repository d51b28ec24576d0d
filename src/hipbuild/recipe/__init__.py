"""The recipe format, recipe lookup, and resolving a recipe for one build."""
