"""The command line: arguments in, text or JSON out. Commands import their work late."""

import sys

__all__ = ["main"]


def main() -> None:
    try:
        from hipbuild.cli.app import start

        start()
    except KeyboardInterrupt:  # While importing, or while showing the results.
        sys.exit(130)
