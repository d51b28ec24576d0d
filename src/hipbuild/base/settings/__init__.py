"""Define and load hipbuild's settings."""
