"""Draft a recipe for a project that has none."""
