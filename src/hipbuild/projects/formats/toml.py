"""pyproject.toml as text: change what it says, and keep how it is written."""

import codecs
import difflib
import re
from contextlib import suppress
from typing import Any

import tomlkit
from tomlkit.items import AoT, Array, InlineTable

from hipbuild.base.errors import InputError
from hipbuild.base.toml import parse_toml

Table = dict[str, Any]
_Keys = tuple[str, ...]

_INLINE_BELOW = {("tool", "uv", "sources"), ("tool", "hipbuild-undo")}
# They come after the plain keys of their table, in this order.
_WITH_HEADER = {"uv": 1, "sources": 2, "index": 3, "hipbuild-undo": 4}
_COMMENTED_ENTRY = re.compile(r"""(\s*)("[^"]*"|'[^']*'),?\s*#\s*(.*)""")
_EMPTY_HEADER = re.compile(r"(?m)^\r?\n\[tool\.uv\]\r?\n(?=\s*\[+tool\.uv\.)")
_WIDEST_ARRAY = 72


def rewritten(content: bytes, wanted: Table) -> bytes:
    """Return `content`, changed as little as it takes to mean `wanted`."""
    encoding = "utf-8-sig" if content.startswith(codecs.BOM_UTF8) else "utf-8"
    text = content.decode(encoding)
    old = parse_toml(text)
    if old == wanted:
        return content
    newline = "\r\n" if text.count("\r\n") * 2 > text.count("\n") else "\n"
    # Under a dotted key, a new table cannot have a header of its own.
    for inline in (False, True):
        with suppress(ValueError, TypeError, KeyError, tomlkit.exceptions.TOMLKitError):
            document = tomlkit.parse(re.sub(r"\r\n?", "\n", text).rstrip("\n") + "\n")
            _merge(document, old, wanted, (), inline=inline)
            new = tomlkit.dumps(document)
            if not _EMPTY_HEADER.search(text):
                new = _EMPTY_HEADER.sub("", new)
            if parse_toml(new) == wanted:
                return (new.rstrip("\n") + "\n").replace("\n", newline).encode(encoding)
    raise InputError(
        "bad-project",
        "the layout of pyproject.toml does not let hipbuild edit it safely",
        hint="write [project], [dependency-groups] and [tool.uv] as tables with headers",
    )


def _merge(node: Any, old: Table, new: Table, keys: _Keys, *, inline: bool) -> None:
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
    # An entry that changes stays in its place, and so keeps its comment.
    matcher = difflib.SequenceMatcher(None, [*map(repr, old)], [*map(repr, new)], autojunk=False)
    has_headers = isinstance(node, AoT)
    for action, start, end, new_start, new_end in reversed(matcher.get_opcodes()):
        if action == "equal":
            continue
        values = new[new_start:new_end]
        for place in reversed(range(start + len(values), end)):
            _delete(node, place)
        for place, value in enumerate(values, start):
            if place >= end:
                node.insert(place, _entry(value) if has_headers else _inline(value))
            elif isinstance(value, dict) and isinstance(old[place], dict):
                _merge(node[place], old[place], value, keys, inline=False)
            else:
                node[place] = _inline(value)


def _delete(node: Any, place: int) -> None:
    """Delete an entry. The comment on its line stays, at the end of its array."""
    before = node.as_string().splitlines()
    del node[place]
    after = node.as_string().splitlines()
    for line in before:
        found = _COMMENTED_ENTRY.fullmatch(line)
        if found and line not in after and isinstance(node, Array):
            node.add_line(comment=f"{found[2]}: {found[3]}", indent=found[1])


def _item(value: Any, keys: _Keys, *, inline: bool) -> Any:
    """Return `value` as TOML, in the style that `uv add` writes."""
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
