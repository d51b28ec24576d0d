"""Verify an artifact by reading its files, loading it, and running it on a GPU."""
