"""GPU architectures, and readers for the binaries that contain their code."""
