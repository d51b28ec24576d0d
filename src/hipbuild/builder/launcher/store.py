"""Use ccache as a key-value store for objects, since it has a size limit and remote storage.

ccache is asked to compile a preprocessed file that contains only the key. The "compiler" is a stub
script that copies the finished object into place, or fails if there is no object yet.
"""

import os
import subprocess
from pathlib import Path

from hipbuild.builder.launcher.setup import Setup

OBJECT = "pass.o"
STUB_COMPILER = "hand-over-object"
STUB_COMPILER_SCRIPT = f"""\
#!/bin/sh
[ -e messages ] && cat messages >&2 && cp {OBJECT} stored.o
"""


def fetch(key: str, directory: Path, setup: Setup) -> bytes | None:
    """Copy the object cached under `key` into `directory`.

    Returns the compiler's messages from when the object was compiled, or None on a cache miss.
    """
    if not setup.ccache:
        return None
    (directory / "messages").unlink(missing_ok=True)
    result = _ccache(key, directory, setup)
    if result.returncode:
        return None
    (directory / "stored.o").rename(directory / OBJECT)
    return result.stderr


def put(key: str, directory: Path, messages: bytes, setup: Setup) -> None:
    """Cache the object file in `directory`, and the compiler's `messages`, under `key`.

    A failure is ignored, as it only costs time.
    """
    if setup.ccache:
        (directory / "messages").write_bytes(messages)
        _ccache(key, directory, setup)


def _ccache(key: str, directory: Path, setup: Setup) -> "subprocess.CompletedProcess[bytes]":
    assert setup.ccache
    (directory / "key.ii").write_text(key)
    command = [setup.ccache, str(setup.directory / STUB_COMPILER), "-c", "key.ii", "-o", "stored.o"]
    # A project's CCACHE_ settings could make ccache confuse two keys, and variables such as
    # COMPILER_PATH would add this build's directories to its key.
    variables = {k: v for k, v in os.environ.items() if k in ("PATH", "LD_LIBRARY_PATH")}
    variables |= setup.ccache_variables
    return subprocess.run(command, cwd=directory, env=variables, capture_output=True, check=False)
