"""ccache as a store for passes, of whose commands it needs to know nothing.

It is shown a plain C++ compile whose one macro is the pass's key. On a miss it runs a stand-in
compiler, which hands the work back to this process and waits for the result.
"""

import os
import socket
import subprocess
from collections.abc import Callable
from pathlib import Path

from hipbuild.launcher.setup import Setup

Result = tuple[int, bytes]
"""A status, and the compiler's messages."""

STAND_IN = "compile-pass"
# Its standard input is a socket. ccache gives up on caching where -E fails, and calls again.
STAND_IN_SCRIPT = """\
#!/bin/sh
for word; do [ "$word" = -E ] && exit 1; done
echo >&0
read -r status || exit 1
[ -s "$HIPBUILD_MESSAGES" ] && cat "$HIPBUILD_MESSAGES" >&2
exit "$status"
"""


def through_ccache(
    setup: Setup, key: str, source: str, stem: str, compile_pass: Callable[[], Result]
) -> Result:
    """Either ccache or `compile_pass` writes STEM.o and STEM.d."""
    assert setup.ccache
    command = [setup.ccache, str(setup.folder / STAND_IN), "-x", "c++", "-c", source]
    command += [f"-DPASS={key}", "-o", f"{stem}.o", "-MD", "-MF", f"{stem}.d", "-MT", "pass"]
    fresh, replayed = Path(f"{stem}.messages"), Path(f"{stem}.replayed")
    variables = {**os.environ, **setup.ccache_variables, "HIPBUILD_MESSAGES": str(fresh)}
    ours, theirs = socket.socketpair()
    with theirs, replayed.open("wb") as errors:
        ccache = subprocess.Popen(
            command, cwd=setup.workspace, env=variables, stdin=theirs.fileno(), stderr=errors
        )
    with ccache, ours:
        while ours.recv(1):
            status, messages = compile_pass()
            fresh.write_bytes(messages)
            ours.sendall(b"%d\n" % status)
    return ccache.returncode, replayed.read_bytes()
