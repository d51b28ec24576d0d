"""Expand a command or hipbuild.toml into builds, run them, and maintain hipbuild.lock."""
