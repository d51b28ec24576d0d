"""Read and write the file formats of Python projects. Nothing here knows about ROCm wheels."""
