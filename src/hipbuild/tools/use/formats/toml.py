"""Edit a pyproject.toml or a script's inline metadata, preserving its formatting and comments."""

import difflib
import io
import re
from contextlib import suppress
from pathlib import Path
from typing import Any

import tomlkit
from tomlkit.items import AoT, Array, InlineTable

from hipbuild.base.errors import InputError
from hipbuild.base.toml import parse_toml
from hipbuild.tools.use.formats.text import usual_line_ending

Table = dict[str, Any]
_Keys = tuple[str, ...]

_INLINE_BELOW = {("tool", "uv", "sources"), ("tool", "hipbuild-undo")}
# These tables have headers, and follow the plain keys in this order.
_WITH_HEADER = {"uv": 1, "sources": 2, "index": 3, "hipbuild-undo": 4}
_COMMENTED_ENTRY = re.compile(r"""(\s*)("[^"]*"|'[^']*'),?\s*#\s*(.*)""")
_EMPTY_HEADER = re.compile(r"(?m)^\r?\n\[tool\.uv\]\r?\n(?=\s*\[+tool\.uv\.)")
_SCRIPT_BLOCK = re.compile(r"(?m)^# /// script\r?\n((?:#(?: [^\r\n]*)?\r?\n)*)# ///\r?$")
_WIDEST_ARRAY = 72


def rewritten(text: str, wanted: Table) -> str:
    """Edit the TOML document `text` as little as possible, so that it parses to `wanted`.

    The result is parsed again and compared with `wanted`, so a layout that tomlkit mishandles
    causes an error instead of a corrupt file.
    """
    old = parse_toml(text)
    if old == wanted:
        return text
    # Under a dotted key, a new table cannot have its own header.
    for inline in (False, True):
        with suppress(ValueError, TypeError, KeyError, tomlkit.exceptions.TOMLKitError):
            document = tomlkit.parse(re.sub(r"\r\n?", "\n", text).rstrip("\n") + "\n")
            _merge(document, old, wanted, (), inline=inline)
            new = tomlkit.dumps(document)
            if not _EMPTY_HEADER.search(text):
                new = _EMPTY_HEADER.sub("", new)
            if parse_toml(new) == wanted:
                return _with_original_lines(text, new)
    raise InputError(
        "bad-project",
        "cannot safely edit pyproject.toml: its layout is not supported",
        hint="write [project], [dependency-groups] and [tool.uv] as tables with headers",
    )


def script_table(text: str, file: Path) -> Table:
    """Return a script's inline metadata (PEP 723), in the shape of a pyproject.toml."""
    block = _SCRIPT_BLOCK.search(text)
    if not block:
        hint = f"add it with: uv init --script {file}"
        raise InputError("bad-project", f"{file} has no inline metadata", hint=hint)
    try:
        table = parse_toml(_uncommented(block[1]))
    except ValueError as error:
        message = f"the metadata of {file} is not valid TOML: {error}"
        raise InputError("bad-project", message, hint="fix the syntax error") from error
    tool = table.pop("tool", None)
    return {"project": table} | ({"tool": tool} if tool else {})


def rewritten_script(text: str, table: Table) -> str:
    """Return a script's text with its inline metadata (PEP 723) updated to match `table`.

    `table` is laid out like a pyproject.toml, as `script_table` returns it.
    """
    block = _SCRIPT_BLOCK.search(text)
    assert block
    wanted = table["project"] | ({"tool": table["tool"]} if "tool" in table else {})
    lines = _lines(rewritten(_uncommented(block[1]), wanted))
    commented = "".join(f"# {line}" if line.strip() else f"#{line}" for line in lines)
    return text[: block.start(1)] + _with_original_lines(block[1], commented) + text[block.end(1) :]


def _uncommented(text: str) -> str:
    return re.sub(r"(?m)^# ?", "", text)


def _lines(text: str) -> list[str]:
    return io.StringIO(text, newline="").readlines()


def _with_original_lines(old: str, new: str) -> str:
    """Return `new`, reusing the exact text of `old` for unchanged lines and trailing newlines."""
    ending = usual_line_ending(old)
    originals = _lines(old + ending)
    lines = [line.rstrip("\r\n") + ending for line in _lines(new)]
    matcher = difflib.SequenceMatcher(
        None, [*map(str.rstrip, originals)], [*map(str.rstrip, lines)]
    )
    for start, new_start, size in matcher.get_matching_blocks():
        lines[new_start : new_start + size] = originals[start : start + size]
    end = old[len(old.rstrip("\r\n")) :] if old else ending
    return "".join(lines).rstrip("\r\n") + end


def _merge(node: Any, old: Table, new: Table, keys: _Keys, *, inline: bool) -> None:
    """Edit the tomlkit table `node`, whose data is `old`, so that its data becomes `new`.

    `keys` is the table's path in the document, such as ("tool", "uv").
    """
    inline = inline or isinstance(node, InlineTable)
    for key in old.keys() - new.keys():
        del node[key]
    for key, value in new.items():
        match old.get(key), value:
            case before, _ if before == value:
                continue
            case dict(before), dict() if keys not in _INLINE_BELOW or before.keys() == value.keys():
                _merge(node[key], before, value, (*keys, key), inline=inline)
            case list(before), list() if before or "#" in node[key].as_string():
                _merge_list(node[key], before, value, (*keys, key))
                if not value and "#" not in node[key].as_string():
                    node[key] = tomlkit.array()
            case _:
                node[key] = _item(value, (*keys, key), inline=inline)


def _merge_list(node: Any, old: list[Any], new: list[Any], keys: _Keys) -> None:
    # A changed entry keeps its position, and so its comment.
    matcher = difflib.SequenceMatcher(None, [*map(repr, old)], [*map(repr, new)], autojunk=False)
    has_headers = isinstance(node, AoT)
    for action, start, end, new_start, new_end in reversed(matcher.get_opcodes()):
        if action == "equal":
            continue
        values = new[new_start:new_end]
        for position in reversed(range(start + len(values), end)):
            _delete(node, position)
        for position, value in enumerate(values, start):
            if position >= end:
                node.insert(position, _entry(value) if has_headers else _inline(value))
            elif isinstance(value, dict) and isinstance(old[position], dict):
                _merge(node[position], old[position], value, keys, inline=False)
            else:
                node[position] = _inline(value)


def _delete(node: Any, position: int) -> None:
    """Delete an item from a TOML array. A comment on its line moves to the end of the array."""
    before = node.as_string().splitlines()
    del node[position]
    after = node.as_string().splitlines()
    for line in before:
        match = _COMMENTED_ENTRY.fullmatch(line)
        if match and line not in after and isinstance(node, Array):
            node.add_line(comment=f"{match[2]}: {match[3]}", indent=match[1])


def _item(value: Any, keys: _Keys, *, inline: bool) -> Any:
    """Convert `value` to a tomlkit item, formatted as `uv add` would format the key path `keys`."""
    if isinstance(value, dict) and not inline and keys[:-1] not in _INLINE_BELOW:
        table = tomlkit.table(is_super_table=value.keys() <= _WITH_HEADER.keys())
        for key in sorted(value, key=lambda key: _WITH_HEADER.get(key, 0)):
            table[key] = _item(value[key], (*keys, key), inline=False)
        return table
    if keys == ("tool", "uv", "index") and not inline:
        return AoT([_entry(entry) for entry in value])
    item = _inline(value)
    if isinstance(item, Array):
        item.multiline(keys[-1] == "dependencies" or len(item.as_string()) > _WIDEST_ARRAY)
    return item


def _entry(values: Table) -> Any:
    table = tomlkit.table()
    table.update(values)
    return table.add(tomlkit.nl())


def _inline(value: Any) -> Any:
    return tomlkit.value(_inline_text(value))


def _inline_text(value: Any) -> str:
    if isinstance(value, dict):
        pairs = (f"{tomlkit.key(k).as_string()} = {_inline_text(v)}" for k, v in value.items())
        return f"{{ {', '.join(pairs)} }}"
    if isinstance(value, list):
        return f"[{', '.join(map(_inline_text, value))}]"
    return str(tomlkit.item(value).as_string())
