"""What a test needs beyond Python, a C++ compiler, git, make and a base system.

Without it the test is skipped, and says what is missing. Under `.ci/run` it fails instead.
"""

import shutil
import subprocess

import pytest


def need(is_there, what):
    """Skip the test unless `is_there`."""
    if not is_there:
        pytest.skip(f"this machine lacks {what}")


def program(name):
    """Return the path of a program, given by its name or its path. Without it, skip the test."""
    path = shutil.which(name) or shutil.which(name, path="/usr/sbin")
    need(path, name)
    return path


def succeeds(name, *arguments, **options):
    """Return whether the program exists and exits with 0, to probe what the machine allows."""
    try:
        ran = subprocess.run([name, *arguments], capture_output=True, check=False, **options)
    except OSError:
        return False
    return ran.returncode == 0


def need_network_namespace():
    """Skip the test where a program cannot be cut off from the network, as in most containers."""
    need(succeeds("unshare", "-rn", "true"), "user namespaces (`unshare -rn true` fails)")
