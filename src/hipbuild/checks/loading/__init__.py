"""Checks that load the artifact with a Python and a ROCm runtime. They need no GPU."""
