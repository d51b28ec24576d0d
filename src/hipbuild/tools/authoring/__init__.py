"""Tools for recipe authors: show and check recipes, and debug failed builds."""
