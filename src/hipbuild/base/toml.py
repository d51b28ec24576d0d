"""TOML as people save it, checked strictly against a model."""

import codecs
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TypeVar

import msgspec
import msgspec.inspect

from hipbuild.base.errors import InputError, suggest
from hipbuild.base.records import refuse_newer_schema
from hipbuild.base.wording import size_text

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

T = TypeVar("T")

_LARGEST = 100 * 10**6


class Table(msgspec.Struct, frozen=True, rename="kebab", omit_defaults=True):
    """The base of every model that is read from TOML."""


def read_user_file(
    path: Path, *, code: str, hint: str = "check the path and its permissions"
) -> bytes:
    """Read a file that a person has written. A byte order mark goes, and UTF-16 becomes UTF-8."""
    try:
        with path.open("rb") as file:
            content = file.read(_LARGEST + 1)
    except OSError as error:
        raise InputError(code, f"cannot read {path}: {error.strerror}", hint=hint) from error
    if len(content) > _LARGEST:
        message = f"{path} has more than {size_text(_LARGEST)}, which is the limit"
        raise InputError(code, message, hint="see that it is the file that you mean")
    return as_utf8(content)


def as_utf8(content: bytes) -> bytes:
    """Return a file's content without its byte order mark, and as UTF-8 if it was UTF-16."""
    if content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return content.decode("utf-16", errors="replace").encode()
    return content.removeprefix(codecs.BOM_UTF8)


def read_text(path: Path, *, code: str) -> str:
    """Return the text of a file that a person has written. An error about it has `code`."""
    content = read_user_file(path, code=code)
    try:
        return content.decode()
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise InputError(
            code, f"{path}: line {line} is not UTF-8", hint="save the file as UTF-8"
        ) from error


def parse_toml(text: str) -> dict[str, Any]:
    """Parse TOML that has any kind of line ends."""
    return tomllib.loads(re.sub(r"\r\n?", "\n", text))


def read_toml(path: Path, *, code: str) -> dict[str, Any]:
    """Read a TOML file that a person has written. An error about it has `code`."""
    try:
        return parse_toml(read_text(path, code=code))
    except (ValueError, RecursionError) as error:
        hint = 'mend that line; text needs straight quotes, and a backslash is doubled: "a\\\\b"'
        raise InputError(code, f"{path} is not valid TOML: {error}", hint=hint) from error


def convert_strictly(data: object, model: type[T], *, origin: object, code: str, page: str) -> T:
    """Turn parsed TOML into `model`. `page` is the documentation that the hint points to."""
    if isinstance(data, dict):
        refuse_newer_schema(data.get("schema"), model, origin)
    info = msgspec.inspect.type_info(model)
    if unknown := next(_unknown_keys(data, info, ""), None):
        place, key, known = unknown
        hint = suggest(key, known)
        if place and not any(_unknown_keys({key: None}, info, "")):
            hint = f"move {key} to the top of the file, above the first table"
        raise InputError(code, f"{origin}: unknown key {place}{key}", hint=hint)
    try:
        return msgspec.convert(data, model)
    except UnicodeError as error:
        raise InputError(code, f"{origin} is not UTF-8", hint="type it anew") from error
    except msgspec.ValidationError as error:
        problem, _, place = str(error).partition(" - at `$.")
        wanted = _what_to_write(info, re.findall(r"[a-z][\w-]*", place))
        hint = f"see hipbuild's {page} for the format"
        if wanted and "missing required field" not in problem:
            hint = f"write {wanted}"
        raise InputError(code, f"{origin}: {error}", hint=hint) from error


def _unknown_keys(
    data: object, model: msgspec.inspect.Type, place: str
) -> Iterator[tuple[str, str, list[str]]]:
    match model, data:
        case msgspec.inspect.StructType(fields=fields), dict(table):
            types = {field.encode_name: field.type for field in fields}
            for key, value in table.items():
                if key in types:
                    yield from _unknown_keys(value, types[key], f"{place}{key}.")
                else:
                    yield place, key, list(types)
        case msgspec.inspect.DictType(value_type=value_type), dict(table):
            for key, value in table.items():
                yield from _unknown_keys(value, value_type, f"{place}{key}.")
        case msgspec.inspect.VarTupleType(item_type=item_type), list(items):
            for item in items:
                yield from _unknown_keys(item, item_type, place)
        case msgspec.inspect.UnionType(types=members), _:
            for member in members:
                yield from _unknown_keys(data, member, place)


def _what_to_write(model: msgspec.inspect.Type, keys: list[str]) -> str | None:
    """Return the description of the type that `keys` lead to."""
    match model:
        case msgspec.inspect.Metadata(extra_json_schema={"description": str(text)}):
            return text
        case msgspec.inspect.StructType(fields=fields) if keys:
            types = {field.encode_name: field.type for field in fields}
            return _what_to_write(types[keys[0]], keys[1:]) if keys[0] in types else None
        case msgspec.inspect.VarTupleType(item_type=msgspec.inspect.StructType()) if not keys:
            return "each of these tables with double brackets: [[...]]"
        case (
            msgspec.inspect.VarTupleType(item_type=inner)
            | msgspec.inspect.DictType(value_type=inner)
        ):
            return _what_to_write(inner, keys)
        case msgspec.inspect.UnionType(types=members):
            return next(filter(None, (_what_to_write(member, keys) for member in members)), None)
    return None
