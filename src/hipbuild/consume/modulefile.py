"""A modulefile: in Lua for a name that ends in .lua, which is Lmod's rule, and else in Tcl."""

import os
import re
from pathlib import Path

from hipbuild import files
from hipbuild.errors import InputError

_MARK = "Written by hipbuild install."


def check_modulefile(path: Path, prefix: Path) -> None:
    # Tcl decodes the file by the locale of whoever loads it.
    if path.suffix != ".lua" and re.search(r'["\\]|[^ -~]', str(prefix)):
        raise InputError(
            "bad-prefix",
            f"Lmod misreads a Tcl modulefile that names {prefix}",
            hint="choose a prefix in ASCII with no quote or backslash, "
            "or a modulefile that ends in .lua",
        )
    if os.path.lexists(path) and not (path.is_file() and _MARK.encode() in path.read_bytes()):
        raise InputError(
            "name-clash",
            f"{path} is there already, and hipbuild did not write it",
            hint="remove it, or give --modulefile another name, such as modules/NAME/VERSION",
        )


def write_modulefile(path: Path, description: str, programs: Path) -> None:
    if path.suffix == ".lua":
        lines = [
            f"-- {_MARK}",
            f"whatis({_lua(description)})",
            f'prepend_path("PATH", {_lua(str(programs))})',
        ]
    else:
        lines = [
            "#%Module1.0",
            f"# {_MARK}",
            f"module-whatis {_tcl(description)}",
            f"prepend-path PATH {_tcl(str(programs))}",
        ]
    files.write_atomically(path, os.fsencode("\n".join([*lines, ""])))


def _tcl(text: str) -> str:
    return '"' + re.sub(r"[][${}]", r"\\\g<0>", text) + '"'


def _lua(text: str) -> str:
    return '"' + re.sub(r'["\\\n]', r"\\\g<0>", text) + '"'
