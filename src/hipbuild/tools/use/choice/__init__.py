"""Choose the GPUs, the torch and the wheels for a project, whatever its file format."""
