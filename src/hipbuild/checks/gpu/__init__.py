"""Checks that run the artifact's code on a GPU."""
