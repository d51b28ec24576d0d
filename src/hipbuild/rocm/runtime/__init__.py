"""Choose the ROCm runtime that loads an artifact, and start programs with it."""
