"""Real ROCms other than the managed one. `scripts/other_rocm` lists them and sets them up."""

import os
import shutil
import sys
from pathlib import Path

import pytest

from hipbuild.base import files
from support import needs
from support.command import REPOSITORY, call

DIRECTORY = Path(os.environ.get("TEST_OTHER_ROCMS") or REPOSITORY / ".test_cache/rocms").resolve()
# Read before any test changes it, for the user's mirrors and apt's configuration.
_USER_ENVIRONMENT = dict(os.environ)


@pytest.fixture(scope="session")
def other_rocm():
    """Call it with a name, such as `runtime-6.1.0`, for that ROCm's directory.

    A ROCm is set up on first use, and kept between runs.
    """

    def provide(name):
        # A conda environment cannot be renamed into place, so a file marks an unfinished one.
        directory, unfinished = DIRECTORY / name, DIRECTORY / f"{name}.unfinished"
        DIRECTORY.mkdir(parents=True, exist_ok=True)
        with files.locked(DIRECTORY / f"{name}.lock", None):
            if unfinished.exists() or not directory.exists():
                _need_tools_for(name)
                unfinished.touch()
                shutil.rmtree(directory, ignore_errors=True)
                call(REPOSITORY / "scripts/other_rocm", name, directory, env=_USER_ENVIRONMENT)
                unfinished.unlink()
        return directory

    return provide


def entering(root):
    """Return the arguments that run a command with the programs and libraries of a Debian root.

    Unlike in a chroot, all other directories stay as they are, and user namespaces keep working.
    """
    needs.need(needs.succeeds("unshare", "--mount", "true"), "root, to enter a Debian system")
    needs.need(not sys.base_prefix.startswith("/usr"), "a Python outside /usr, such as uv's")
    script = """
        for path in etc/alternatives etc/ld.so.cache usr; do
            mount --no-mtab --bind "$0/$path" "/$path"
        done
        exec "$@"
    """
    return ["unshare", "--mount", "sh", "-ec", script, str(root)]


def _need_tools_for(name):
    if name.startswith("debian-"):
        needs.need(needs.succeeds("unshare", "--mount", "true"), "root, to install a Debian system")
    else:
        needs.program("micromamba")
    if not name.startswith("runtime-"):
        needs.need(Path("/usr/share/keyrings/debian-archive-keyring.gpg").exists(), "Debian's apt")
