"""The environment of a build, and its steps."""
