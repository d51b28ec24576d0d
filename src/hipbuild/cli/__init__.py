"""The command line: arguments in, text or JSON out. Commands import their work late."""

import sys


def main() -> None:
    """Run the `hipbuild` command, and exit with its status."""
    try:
        from hipbuild.cli.app import start

        start()
    except KeyboardInterrupt:  # While importing, or while showing the results.
        sys.exit(130)
