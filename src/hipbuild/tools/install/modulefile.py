"""A modulefile: in Lua for a name that ends in .lua, which is Lmod's rule, and else in Tcl."""

import os
import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from hipbuild.base import events, files
from hipbuild.base.errors import InputError
from hipbuild.base.ownership import is_replaceable
from hipbuild.base.records import digest_of

_MARK = "Written by hipbuild install, for {}."
_SEAL = " While {} is the hash of the rest, it may write it again."


def check_modulefile(path: Path, name: str, prefix: Path) -> None:
    """Refuse a modulefile that cannot be written, or that would not lead to this prefix."""
    # Tcl decodes the file by the locale of whoever loads it.
    if path.suffix != ".lua" and re.search(r'["\\]|[^ -~]', str(prefix)):
        raise InputError(
            "bad-prefix",
            f"Lmod misreads a Tcl modulefile that names {prefix}",
            hint="choose a prefix in ASCII with no quote or backslash, "
            "or a modulefile that ends in .lua",
        )
    folder = files.nearest_existing(path.parent)
    if not files.is_writable(folder):
        raise _unwritable(path, f"{folder} is not a folder that you may write to")
    if _may_write(path, name):
        return
    text = os.fsdecode(path.read_bytes()) if path.is_file() else ""
    if not (_MARK.format(name) in text and _path_line(path, prefix / "bin") in text.splitlines()):
        raise InputError(
            "name-clash",
            f"{path} is there already, and is not as hipbuild wrote it for {name}",
            hint="move it away, or give --modulefile another name, such as modules/NAME/VERSION",
        )


@contextmanager
def writing_modulefile(path: Path | None, name: str, title: str, programs: Path) -> Iterator[None]:
    """Write the modulefile, if one is asked for. It gets its name once the block succeeds."""
    if path and not _may_write(path, name):
        events.warn(f"{path} stays as it is, since it was edited; it still leads to the programs")
        path = None
    if not path:
        yield
        return
    with ExitStack() as stack:
        try:
            draft = stack.enter_context(files.draft_of(path))
            draft.write_bytes(os.fsencode(_sealed(_text(path, name, title, programs), name)))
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


def _may_write(path: Path, name: str) -> bool:
    def is_unedited(content: bytes) -> bool:
        text = os.fsdecode(content)
        bare = re.sub(_SEAL.format("[0-9a-f]+"), "", text, count=1)
        return _MARK.format(name) in text and text == _sealed(bare, name)

    return is_replaceable(path, is_unedited)


def _sealed(text: str, name: str) -> str:
    mark = _MARK.format(name)
    return text.replace(mark, mark + _SEAL.format(digest_of(ascii(text))[:12]), 1)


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
