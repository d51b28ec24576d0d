"""Checks that only read the artifact's files. They need neither ROCm nor a GPU."""
