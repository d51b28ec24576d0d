"""The command-line interface. Commands import their implementation lazily, to keep --help fast."""

import sys


def main() -> None:
    """Run the `hipbuild` command, and exit with its status."""
    try:
        from hipbuild.cli.app import start

        start()
    except KeyboardInterrupt:  # Ctrl-C during the imports, or while the results are printed.
        sys.exit(130)
