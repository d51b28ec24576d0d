"""Determine which Python a command will run in."""

import os
import re
import shutil
import sys
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from hipbuild.base import process
from hipbuild.base.errors import HipbuildError
from hipbuild.base.settings.model import Settings
from hipbuild.rocm.interpreter import Interpreter, describe_python, find_interpreter

_PYTHON = re.compile(r"python[\d.]*t?")
_UV_OPTION_WITH_VALUE = re.compile(r"^ +(?:(-\w), )?(--[\w-]+) <", re.MULTILINE)
# These describe the target of `uv run`, and have no effect on its environment.
_UV_TARGET_OPTIONS = ("-m", "--module", "-s", "--script", "--gui-script", "--")


def python_of(program: Path, arguments: Sequence[str], settings: Settings) -> Interpreter:
    """Return the interpreter that a command will use, or the default one if that is unknown."""
    with suppress(HipbuildError):  # The command will report its own problem.
        if program.name == "uv" and (command := uv_run_python(program, arguments)):
            return describe_python(command)
        if executable := _own_python(program):
            return describe_python([executable])
    try:
        return find_interpreter(settings.python, settings.project_dir)
    except HipbuildError:
        if settings.python:
            raise
        # The command may not use Python, so a missing or outdated Python is not an error.
        return replace(describe_python([sys.executable]), path=(), torch=None)


def _own_python(program: Path) -> str | None:
    """Return `program` if it is a Python, or else the Python in its `#!` line or its venv."""
    if _PYTHON.fullmatch(program.name):
        return str(program)
    with suppress(PermissionError), program.open("rb") as file:
        first_line = os.fsdecode(file.readline(4096))
        for argument in first_line[2:].split() if first_line.startswith("#!") else ():
            if _PYTHON.fullmatch(Path(argument).name):
                return shutil.which(argument)
    # If the path of a venv is long or has a space, its scripts begin with #!/bin/sh.
    directory = program.resolve().parent
    return str(directory / "python") if (directory.parent / "pyvenv.cfg").exists() else None


def uv_run_python(uv: Path, arguments: Sequence[str]) -> list[str] | None:
    """Turn `uv run OPTIONS TARGET ...` into a command that starts Python in the same environment.

    Only uv can locate that environment, which may not exist yet. Return None if `arguments` are not
    a `uv run` command.
    """
    help_text = process.run([uv, "run", "--help"]).stdout
    with_value = {
        name for names in _UV_OPTION_WITH_VALUE.findall(help_text) for name in names if name
    }
    global_options, rest = _split_options(arguments, with_value)
    if rest[:1] != ["run"]:
        return None
    options, target = _split_options(rest[1:], with_value)
    options = [option for option in options if option not in _UV_TARGET_OPTIONS]
    if target and _has_inline_metadata(Path(target[0])):
        options += ["--no-project", "--with-requirements", target[0]]
    return [str(uv), *global_options, "run", *options, "python"]


def _split_options(arguments: Sequence[str], with_value: set[str]) -> tuple[list[str], list[str]]:
    """Split arguments at the first one that is neither an option nor an option's value."""
    end = 0
    while end < len(arguments) and arguments[end].startswith("-") and arguments[end] != "-":
        end += 2 if arguments[end] in with_value else 1
    return list(arguments[:end]), list(arguments[end:])


def _has_inline_metadata(script: Path) -> bool:
    with suppress(OSError):
        return b"# /// script" in script.read_bytes().splitlines()
    return False
