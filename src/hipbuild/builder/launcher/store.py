"""ccache as a store of objects by key, for its size bound and its remote storage.

ccache is shown the compile of a preprocessed file that holds only the key. Its compiler is a
script that hands over the finished object, or fails if there is none.
"""

import os
import subprocess
from pathlib import Path

from hipbuild.builder.launcher.setup import Setup

OBJECT = "pass.o"
STAND_IN = "hand-over-object"
STAND_IN_SCRIPT = f"""\
#!/bin/sh
[ -e messages ] && cat messages >&2 && cp {OBJECT} stored.o
"""


def fetch(key: str, folder: Path, setup: Setup) -> bytes | None:
    """Put the object of `key` into `folder` and return the compiler's messages, or return None."""
    if not setup.ccache:
        return None
    (folder / "messages").unlink(missing_ok=True)
    result = _ccache(key, folder, setup)
    if result.returncode:
        return None
    (folder / "stored.o").rename(folder / OBJECT)
    return result.stderr


def keep(key: str, folder: Path, messages: bytes, setup: Setup) -> None:
    """Store the object in `folder` under `key`. A store that fails only costs time."""
    if setup.ccache:
        (folder / "messages").write_bytes(messages)
        _ccache(key, folder, setup)


def _ccache(key: str, folder: Path, setup: Setup) -> "subprocess.CompletedProcess[bytes]":
    assert setup.ccache
    (folder / "key.ii").write_text(key)
    command = [setup.ccache, str(setup.folder / STAND_IN), "-c", "key.ii", "-o", "stored.o"]
    # A project's CCACHE_ settings could make two keys alike. Other variables, such as
    # COMPILER_PATH, ccache would add to the key with this build's folders in them.
    variables = {k: v for k, v in os.environ.items() if k in ("PATH", "LD_LIBRARY_PATH")}
    variables |= setup.ccache_variables
    return subprocess.run(command, cwd=folder, env=variables, capture_output=True, check=False)
