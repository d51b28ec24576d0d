"""Decide everything about one build, and make its key."""
