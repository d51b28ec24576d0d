"""Write a modulefile that adds installed programs to PATH: Lua for a .lua path, otherwise Tcl."""

import os
import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from hipbuild.base import events, files
from hipbuild.base.errors import InputError
from hipbuild.base.ownership import is_replaceable
from hipbuild.base.records import digest_of

# These are compared with modulefiles that earlier releases wrote, so their text must not change.
_MARK = "Written by hipbuild install, for {}."
_CHECKSUM_NOTE = " While {} is the hash of the rest, it may write it again."


def check_modulefile(path: Path, name: str, prefix: Path) -> None:
    """Raise an error if `path` cannot serve as the modulefile for package `name` in `prefix`.

    An existing file must have been written by hipbuild for the same package. If the user has edited
    it since, it must already add this prefix to PATH.
    """
    # Tcl decodes the file with the locale of the user who loads it.
    if path.suffix != ".lua" and re.search(r'["\\]|[^ -~]', str(prefix)):
        raise InputError(
            "bad-prefix",
            f"Lmod cannot read the path {prefix} correctly from a Tcl modulefile",
            hint="choose an ASCII prefix without quotes or backslashes, "
            "or a modulefile that ends in .lua",
        )
    directory = files.nearest_existing(path.parent)
    if not files.is_writable(directory):
        raise _write_error(path, f"{directory} is not a writable directory")
    if _can_overwrite(path, name):
        return
    text = os.fsdecode(path.read_bytes()) if path.is_file() else ""
    if not (_MARK.format(name) in text and _path_line(path, prefix / "bin") in text.splitlines()):
        raise InputError(
            "name-clash",
            f"refusing to overwrite {path}: "
            f"it was not created by hipbuild for {name}, or has been modified",
            hint="move it, or specify another --modulefile, such as modules/NAME/VERSION",
        )


@contextmanager
def writing_modulefile(path: Path | None, name: str, title: str, programs: Path) -> Iterator[None]:
    """Write a modulefile that adds the directory `programs` to PATH, if the block succeeds.

    Do nothing if `path` is None. A modulefile that the user has edited is kept, with a warning.
    """
    if path and not _can_overwrite(path, name):
        events.warn(
            f"not updating {path}, because it was edited; it still adds the programs to PATH"
        )
        path = None
    if not path:
        yield
        return
    with ExitStack() as stack:
        try:
            temporary = stack.enter_context(files.temporary_path_for(path))
            text = _with_checksum(_text(path, name, title, programs), name)
            temporary.write_bytes(os.fsencode(text))
        except OSError as error:
            raise _write_error(path, error.strerror) from error
        yield
        temporary.replace(path)


def _write_error(path: Path, reason: str | None) -> InputError:
    return InputError(
        "bad-path",
        f"cannot write the modulefile {path}: {reason}",
        hint="specify another path with --modulefile; nothing was installed",
    )


def _can_overwrite(path: Path, name: str) -> bool:
    def is_unedited(content: bytes) -> bool:
        text = os.fsdecode(content)
        without_checksum = re.sub(_CHECKSUM_NOTE.format("[0-9a-f]+"), "", text, count=1)
        return _MARK.format(name) in text and text == _with_checksum(without_checksum, name)

    return is_replaceable(path, is_unedited)


def _with_checksum(text: str, name: str) -> str:
    mark = _MARK.format(name)
    return text.replace(mark, mark + _CHECKSUM_NOTE.format(digest_of(ascii(text))[:12]), 1)


def _text(path: Path, name: str, description: str, programs: Path) -> str:
    mark = _MARK.format(name)
    if path.suffix == ".lua":
        lines = [f"-- {mark}", f"whatis({_lua(description)})"]
    else:
        lines = ["#%Module1.0", f"# {mark}", f"module-whatis {_tcl(description)}"]
    return "\n".join([*lines, _path_line(path, programs), ""])


def _path_line(path: Path, programs: Path) -> str:
    if path.suffix == ".lua":
        return f'prepend_path("PATH", {_lua(str(programs))})'
    return f"prepend-path PATH {_tcl(str(programs))}"


def _tcl(text: str) -> str:
    return '"' + re.sub(r"[][${}]", r"\\\g<0>", text) + '"'


def _lua(text: str) -> str:
    return '"' + re.sub(r'["\\\n]', r"\\\g<0>", text) + '"'
