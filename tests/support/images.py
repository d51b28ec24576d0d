"""An image with no registry: this Debian's own Python, g++ and make, and no git or CMake."""

import os
import re
import shutil
from pathlib import Path

from support.command import call

PACKAGES = ("python3", "g++", "make", "dash", "coreutils", "libc-bin", "base-passwd")
LEFT_OUT = re.compile(r"/usr/share/|/lto|lib[a-z]+san[._]|/gconv/|/perl|\.pyc$|/libpython.*\.a$")

# Its own storage, and what podman 4 needs to run as root in a small machine.
PODMAN = """#!/bin/sh
export CONTAINERS_CONF={top}/containers.conf
exec {podman} --root {top}/storage --runroot {top}/run --tmpdir {top}/tmp --runtime runc "$@"
"""
CONTAINERS_CONF = """
[containers]
default_ulimits = ["nofile=1024:1024", "nproc=4096:4096"]
[engine]
cgroup_manager = "cgroupfs"
events_logger = "file"
"""


def _closure():
    listing = call("dpkg-query", "--show", "--showformat=${Package} ${Pre-Depends},${Depends}\n")
    needs = dict(line.split(" ", 1) for line in listing.splitlines())
    found, queue = set(), list(PACKAGES)
    while queue:
        if (name := queue.pop()) in needs and name not in found:
            found.add(name)
            queue += re.findall(r"(?:^|,) *([\w.+-]+)", needs[name])
    return found


def make_root(root):
    for name in ("bin", "sbin", "lib", "lib64"):
        (root / "usr" / name).mkdir(parents=True)
        (root / name).symlink_to(f"usr/{name}")
    for name in ("etc", "tmp", "var/tmp", "proc", "sys", "dev"):
        (root / name).mkdir(parents=True)
    (root / "tmp").chmod(0o1777)
    for name in ("passwd", "group"):
        (root / "etc" / name).touch()
    for name in call("dpkg-query", "--listfiles", *_closure()).splitlines():
        path, copy = Path(name), root / name.lstrip("/")
        is_file = name.startswith("/") and os.path.lexists(path) and not path.is_dir()
        if is_file and not (LEFT_OUT.search(name) or os.path.lexists(copy)):
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy2(path, copy, follow_symlinks=False)
    return root
