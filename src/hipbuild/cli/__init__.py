"""The command line: arguments in, text or JSON out. Commands import their work late."""

from hipbuild.cli.app import main

__all__ = ["main"]
