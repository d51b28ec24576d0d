"""Run a job in a container image, with its ROCm and its Python."""
