"""Choose the ROCm that will load an artifact, and start programs under it."""
