"""Detect this machine's GPUs, and the targets that the ROCm runtime will use for them."""
