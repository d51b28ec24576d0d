"""Keep build steps from the network, so that a build is made of its stated inputs alone."""

import functools
import os
import sys
from pathlib import Path

from hipbuild import events, process
from hipbuild.builder.ccache import remote_storage
from hipbuild.config import Settings
from hipbuild.interpreter import own_library_path


def isolation_for(settings: Settings) -> tuple[str, ...]:
    """The words to put before a step. There are none where it must, or will, have the network."""
    remote = remote_storage(settings) if settings.launcher else None
    if settings.build_network or (remote and not remote.startswith("file:")):
        return ()
    if not (words := _prefix()) and _has_network():
        events.note("this machine allows no network namespace, so the build can reach the network")
    return words


def reaches_network(prefix: tuple[str, ...]) -> bool:
    return not prefix and _has_network()


def _has_network() -> bool:
    """A container that was started with none has loopback alone."""
    try:
        lines = Path("/proc/self/net/dev").read_text().splitlines()[2:]
    except OSError:
        return True
    return [line.partition(":")[0].strip() for line in lines] != ["lo"]


@functools.cache
def _prefix() -> tuple[str, ...]:
    words: tuple[str, ...] = (
        sys.executable,
        "-I",
        "-S",
        str(Path(__file__).with_name("no_network.py")),
    )
    # A module's Python needs its libraries, and a step's environment may not have them.
    if needed := own_library_path():
        script = 'LD_LIBRARY_PATH=${LD_LIBRARY_PATH:+$LD_LIBRARY_PATH:}$0 exec "$@"'
        words = ("/bin/sh", "-c", script, needed, *words)
    return words if process.run([*words, "true"], env={"PATH": os.defpath}).ok else ()
