"""Let clang use a precompiled header in another workspace than the one it was made in.

A header records the paths of its files, and the toolchain's files are in the workspace. clang's
own --relocatable-pch does nothing in versions 21 and 22. So a header is made under a fixed name for
the workspace, and a virtual file system maps that name to the workspace of each build.
"""

import json
import re
from itertools import pairwise
from pathlib import Path

from hipbuild.builder.launcher.driver import steps_of

VIRTUAL_WORKSPACE = "/hipbuild-workspace"


def command_to_make(command: list[str], workspace: str, directory: Path) -> list[str]:
    """Return clang's one inner command, if it has one, with the workspace under its fixed name."""
    steps = steps_of(command)
    if len(steps) != 1:
        return []
    path = re.compile(rf"(^|=){re.escape(workspace)}(?=[/=]|$)")
    words = [
        word if flag in ("-D", "-o") else path.sub(rf"\1{VIRTUAL_WORKSPACE}", word)
        for flag, word in pairwise(steps[0])
    ]
    return [steps[0][0], *words, *_overlay(workspace, directory, real_names=False)]


def flags_to_use(workspace: str, directory: Path) -> list[str]:
    """Return the flags with which a header's files are found, and reported by their real paths."""
    return _overlay(workspace, directory, real_names=True)


def _overlay(workspace: str, directory: Path, *, real_names: bool) -> list[str]:
    root = {"type": "directory-remap", "name": VIRTUAL_WORKSPACE, "external-contents": workspace}
    overlay = {"version": 0, "use-external-names": real_names, "roots": [root]}
    file = directory / "overlay.json"
    file.write_text(json.dumps(overlay, ensure_ascii=False), "utf-8", "surrogateescape")
    return ["-ivfsoverlay", str(file)]
