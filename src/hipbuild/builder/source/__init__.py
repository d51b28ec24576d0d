"""Fetch, cache and patch sources."""
