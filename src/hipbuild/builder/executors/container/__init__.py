"""Run a job in a container image, using the image's ROCm and Python."""
