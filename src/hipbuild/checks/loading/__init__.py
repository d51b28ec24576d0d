"""Checks that load the artifact with Python and a ROCm runtime. They do not need a GPU."""
