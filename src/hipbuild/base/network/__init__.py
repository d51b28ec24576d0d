"""Downloads and Python package indexes, using the user's own pip and uv configuration."""
