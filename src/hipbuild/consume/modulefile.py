"""A modulefile: in Lua for a name that ends in .lua, which is Lmod's rule, and else in Tcl."""

import os
import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from hipbuild import files
from hipbuild.errors import InputError

_MARK = "Written by hipbuild install, for {}."


def check_modulefile(path: Path, name: str, prefix: Path) -> None:
    # Tcl decodes the file by the locale of whoever loads it.
    if path.suffix != ".lua" and re.search(r'["\\]|[^ -~]', str(prefix)):
        raise InputError(
            "bad-prefix",
            f"Lmod misreads a Tcl modulefile that names {prefix}",
            hint="choose a prefix in ASCII with no quote or backslash, "
            "or a modulefile that ends in .lua",
        )
    if not files.is_writable(folder := files.nearest_existing(path.parent)):
        raise _unwritable(path, f"{folder} is not a folder that you may write to")
    mark = _MARK.format(name).encode()
    if os.path.lexists(path) and not (path.is_file() and mark in path.read_bytes()):
        raise InputError(
            "name-clash",
            f"{path} is there already, and hipbuild did not write it for {name}",
            hint="remove it, or give --modulefile another name, such as modules/NAME/VERSION",
        )


@contextmanager
def writing_modulefile(path: Path, name: str, description: str, programs: Path) -> Iterator[None]:
    """It is written first, so that a failure changes nothing, and gets its name last."""
    with ExitStack() as stack:
        try:
            draft = stack.enter_context(files.draft_of(path))
            draft.write_bytes(_text(path, _MARK.format(name), description, programs))
        except OSError as error:
            raise _unwritable(path, error.strerror) from error
        yield
        draft.replace(path)


def _unwritable(path: Path, reason: str | None) -> InputError:
    return InputError(
        "bad-path",
        f"cannot write the modulefile {path}: {reason}",
        hint="give --modulefile another place; nothing was installed",
    )


def _text(path: Path, mark: str, description: str, programs: Path) -> bytes:
    if path.suffix == ".lua":
        lines = [
            f"-- {mark}",
            f"whatis({_lua(description)})",
            f'prepend_path("PATH", {_lua(str(programs))})',
        ]
    else:
        lines = [
            "#%Module1.0",
            f"# {mark}",
            f"module-whatis {_tcl(description)}",
            f"prepend-path PATH {_tcl(str(programs))}",
        ]
    return os.fsencode("\n".join([*lines, ""]))


def _tcl(text: str) -> str:
    return '"' + re.sub(r"[][${}]", r"\\\g<0>", text) + '"'


def _lua(text: str) -> str:
    return '"' + re.sub(r'["\\\n]', r"\\\g<0>", text) + '"'
