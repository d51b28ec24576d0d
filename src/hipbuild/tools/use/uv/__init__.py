"""Edit and lock a uv project, or a script with inline metadata."""
