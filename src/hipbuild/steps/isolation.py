"""Run build steps under the supervisor, and with no network where the machine allows that."""

import functools
import os
import sys
from pathlib import Path

from hipbuild.base import events, process
from hipbuild.interpreter import own_library_path


def can_cut_network() -> bool:
    """Tell whether steps can run with no network, and say so if they cannot."""
    if not _allows_a_namespace() and has_network():
        events.note("this machine allows no network namespace, so the build can reach the network")
    return _allows_a_namespace()


def has_network() -> bool:
    """Tell whether this machine has more than loopback, which a container may not."""
    try:
        lines = Path("/proc/self/net/dev").read_text().splitlines()[2:]
    except OSError:
        return True
    return [line.partition(":")[0].strip() for line in lines] != ["lo"]


def supervisor_command(lock_file: Path, *, cut_network: bool) -> list[str]:
    """Return the words to put before a step."""
    words = [sys.executable, "-I", "-S", str(Path(__file__).with_name("supervisor.py"))]
    words += [str(os.getpid()), str(lock_file), "no-network" if cut_network else "network"]
    # A module's Python needs its libraries, and a step's environment may not have them.
    if needed := own_library_path():
        script = 'LD_LIBRARY_PATH=${LD_LIBRARY_PATH:+$LD_LIBRARY_PATH:}$0 exec "$@"'
        return ["/bin/sh", "-c", script, needed, *words]
    return words


@functools.cache
def _allows_a_namespace() -> bool:
    command = supervisor_command(Path(os.devnull), cut_network=True)
    return process.run([*command, "true"], env={"PATH": os.defpath}).ok
