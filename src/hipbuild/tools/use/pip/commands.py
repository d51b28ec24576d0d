"""Build the shell command that installs a requirements file after `hipbuild use` has edited it."""

import os
import shlex
from collections.abc import Sequence
from pathlib import Path

from hipbuild.base import events
from hipbuild.tools.use.edits import VENDOR
from hipbuild.tools.use.formats.requirements import RequirementsFile

_COMPILE_FLAGS = ("--emit-index-url", "--emit-find-links", "--index-strategy=unsafe-best-match")


def install_command(path: Path, files: Sequence[RequirementsFile], *, is_edited: bool) -> str:
    """Return a shell command that installs a requirements file.

    For a `.in` file with a compiled `.txt` file, the command runs `uv pip compile` first. Warn if
    only one file of such a pair was edited.
    """
    # pip resolves a wheel's relative path against the current directory.
    has_path = any(line.spec.startswith(f"./{VENDOR}/") for file in files for line in file.lines)
    base = path.parent if has_path else Path.cwd()
    commands = [] if base == Path.cwd() else [["cd", os.path.relpath(base)]]
    name = os.path.relpath(path, base)
    if path.suffix == ".in" and path.with_suffix(".txt").exists():
        compiled = str(Path(name).with_suffix(".txt"))
        commands.append(["uv", "pip", "compile", name, "-o", compiled, *_COMPILE_FLAGS])
        name = compiled
        if is_edited:
            events.warn(f"{compiled} is out of date until you compile it again")
    elif is_edited and path.suffix != ".in" and path.with_suffix(".in").exists():
        events.warn(f"recompiling {path.stem}.in will undo this; run `hipbuild use` on it too")
    commands.append(["pip", "install", "-r", name])
    return " && ".join(map(shlex.join, commands))
