"""Let clang use a precompiled header in a different workspace from the one it was built in.

A precompiled header records the paths of its files, and the toolchain's files are in the workspace.
clang's --relocatable-pch does nothing in versions 21 and 22. So the header is built with a fixed
path for the workspace, and a virtual file system maps that path to each build's workspace.
"""

import json
import re
from itertools import pairwise
from pathlib import Path

from hipbuild.builder.launcher.driver import steps_of

VIRTUAL_WORKSPACE = "/hipbuild-workspace"


def command_to_make(command: list[str], workspace: str, directory: Path) -> list[str]:
    """Turn a clang command that precompiles a header into one whose output is relocatable.

    The result is the cc1 command, with the path `workspace` replaced by VIRTUAL_WORKSPACE. It is an
    empty list if clang would not run exactly one subcommand.
    """
    steps = steps_of(command)
    if len(steps) != 1:
        return []
    path = re.compile(rf"(^|=){re.escape(workspace)}(?=[/=]|$)")
    arguments = [
        argument if flag in ("-D", "-o") else path.sub(rf"\1{VIRTUAL_WORKSPACE}", argument)
        for flag, argument in pairwise(steps[0])
    ]
    return [steps[0][0], *arguments, *_overlay(workspace, directory, real_names=False)]


def flags_to_use(workspace: str, directory: Path) -> list[str]:
    """Return the flags that map a precompiled header's VIRTUAL_WORKSPACE paths to `workspace`."""
    return _overlay(workspace, directory, real_names=True)


def _overlay(workspace: str, directory: Path, *, real_names: bool) -> list[str]:
    root = {"type": "directory-remap", "name": VIRTUAL_WORKSPACE, "external-contents": workspace}
    overlay = {"version": 0, "use-external-names": real_names, "roots": [root]}
    file = directory / "overlay.json"
    file.write_text(json.dumps(overlay, ensure_ascii=False), "utf-8", "surrogateescape")
    return ["-ivfsoverlay", str(file)]
