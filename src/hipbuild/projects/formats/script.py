"""The inline metadata of a script (PEP 723), read and written as a project's table."""

import re
from pathlib import Path

from hipbuild.base.errors import InputError
from hipbuild.base.toml import parse_toml, read_text
from hipbuild.projects.formats.toml import Table, rewritten

_BLOCK = re.compile(
    r"(?:^|(?<=\ufeff))# /// script\r?\n((?:#(?: .*)?\r?\n)*)# ///\r?$", re.MULTILINE
)


def table_of_script(file: Path) -> Table:
    """Return a script's metadata, with its requirements under `project`."""
    hint = f"give it some with: uv init --script {file}"
    block = _BLOCK.search(read_text(file, code="bad-project"))
    if not block:
        raise InputError("bad-project", f"{file} has no inline metadata", hint=hint)
    try:
        own = parse_toml(_uncommented(block[1]))
    except ValueError as error:
        message = f"the metadata of {file} is not valid TOML: {error}"
        raise InputError("bad-project", message, hint="correct it") from error
    tool = own.pop("tool", None)
    return {"project": own} | ({"tool": tool} if tool else {})


def rewritten_script(content: bytes, table: Table) -> bytes:
    """Return a script with its metadata changed to mean `table`."""
    text = content.decode()
    block = _BLOCK.search(text)
    assert block
    wanted = table["project"] | ({"tool": table["tool"]} if "tool" in table else {})
    lines = rewritten(_uncommented(block[1]).encode(), wanted).decode().splitlines(keepends=True)
    commented = "".join(f"# {line}" if line.strip() else f"#{line}" for line in lines)
    return (text[: block.start(1)] + commented + text[block.end(1) :]).encode()


def _uncommented(lines: str) -> str:
    return re.sub(r"(?m)^# ?", "", lines)
