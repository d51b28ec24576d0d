"""Files that name the folder which make installed them into, and which is gone after the build."""

import os
from collections.abc import Sequence
from pathlib import Path

from hipbuild.base import events, files
from hipbuild.base.errors import BuildError
from hipbuild.base.wording import listed

_CURE = (
    "have the project find its files from the program's own place, by a setting or a patch; "
    "or drop what is not needed with binary.exclude"
)


def report_baked_prefix(tree: Path, names: Sequence[str]) -> None:
    baked = [name for name in names if _holds(tree / name, os.fsencode(tree))]
    if scripts := [name for name in baked if name.startswith("bin/") and _is_script(tree / name)]:
        raise BuildError(
            "not-relocatable",
            f"the build's temporary {{prefix}} is written into {listed(scripts)}, "
            "which could not start once installed",
            hint=f'a script can reach it as "$(dirname "$0")/..": {_CURE}',
        )
    if baked:
        events.warn(
            f"the build's temporary {{prefix}} is written into {listed(baked)}, "
            f"and nothing will be found there; {_CURE}"
        )


def _holds(path: Path, text: bytes) -> bool:
    window = b""
    with path.open("rb") as file:
        while chunk := file.read(files.CHUNK):
            window = window[-len(text) :] + chunk
            if text in window:
                return True
    return False


def _is_script(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(2) == b"#!"
