"""Read user-written TOML files in common encodings, and validate them against a model."""

import codecs
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TypeVar

import msgspec
import msgspec.inspect

from hipbuild.base.errors import InputError, suggest
from hipbuild.base.records import reject_newer_schema
from hipbuild.base.wording import format_size

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

T = TypeVar("T")

_MAX_FILE_BYTES = 100 * 10**6
_TOML_TYPES = {
    "array": "an array",
    "bool": "a boolean",
    "float": "a float",
    "int": "an integer",
    "object": "a table",
    "str": "a string",
}


class Table(
    msgspec.Struct, frozen=True, rename="kebab", omit_defaults=True, forbid_unknown_fields=True
):
    """The base of every model that is read from TOML."""


def read_user_file(
    path: Path, *, code: str, hint: str = "check the path and its permissions"
) -> bytes:
    """Read a user-written file, removing any byte order mark and converting UTF-16 to UTF-8."""
    try:
        with path.open("rb") as file:
            content = file.read(_MAX_FILE_BYTES + 1)
    except OSError as error:
        raise InputError(code, f"failed to read {path}: {error.strerror}", hint=hint) from error
    if len(content) > _MAX_FILE_BYTES:
        message = f"{path} exceeds the size limit of {format_size(_MAX_FILE_BYTES)}"
        raise InputError(code, message, hint="check that this is the correct file")
    return as_utf8(content)


def as_utf8(content: bytes) -> bytes:
    """Return a file's content without its byte order mark, and as UTF-8 if it was UTF-16."""
    if content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return content.decode("utf-16", errors="replace").encode()
    return content.removeprefix(codecs.BOM_UTF8)


def read_text(path: Path, *, code: str) -> str:
    """Return the text of a user-written file. `code` is the error code to use on failure."""
    content = read_user_file(path, code=code)
    try:
        return content.decode()
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise InputError(
            code, f"{path}: line {line} is not UTF-8", hint="save the file as UTF-8"
        ) from error


def parse_toml(text: str) -> dict[str, Any]:
    """Parse TOML with LF, CRLF or CR line endings."""
    return tomllib.loads(re.sub(r"\r\n?", "\n", text))


def read_toml(path: Path, *, code: str) -> dict[str, Any]:
    """Read a user-written TOML file. `code` is the error code to use on failure."""
    try:
        return parse_toml(read_text(path, code=code))
    except (ValueError, RecursionError) as error:
        hint = 'fix that line; strings need straight quotes and escaped backslashes, as in "a\\\\b"'
        raise InputError(code, f"{path} is not valid TOML: {error}", hint=hint) from error


def convert_strictly(data: object, model: type[T], *, origin: object, code: str, page: str) -> T:
    """Convert parsed TOML to `model`, rejecting unknown keys.

    An error has the error code `code`, names the file as `origin`, and may refer to the manual's
    `page`.
    """
    if isinstance(data, dict):
        reject_newer_schema(data.get("schema"), model, origin)
    try:
        return msgspec.convert(data, model)
    except UnicodeError as error:
        raise InputError(
            code, f"{origin} is not UTF-8", hint="enter the value again as UTF-8"
        ) from error
    except msgspec.ValidationError as error:
        info = msgspec.inspect.type_info(model)
        if unknown := next(_unknown_keys(data, info, ""), None):
            location, key, known = unknown
            hint = suggest(key, known)
            if location and not any(_unknown_keys({key: None}, info, "")):
                hint = f"move {key} to the top of the file, above the first table"
            raise InputError(code, f"{origin}: unknown key {location}{key}", hint=hint) from error
        problem, _, location = str(error).partition(" - at `$.")
        expected = _expected_format(info, re.findall(r"[a-z][\w-]*", location))
        hint = f"for the format, see {page} in hipbuild's repository"
        if expected and "missing required field" not in problem:
            hint = f"write {expected}"
        elif re.fullmatch(r"Expected `.*\bstr\b.*`, got `(int|float)`", problem):
            hint = "put the value in quotes"
        where = f", in `{location}" if location else ""
        raise InputError(code, f"{origin}: {_in_toml_terms(problem)}{where}", hint=hint) from error


def _in_toml_terms(problem: str) -> str:
    """Reword msgspec's "Expected `array | null`, got `object`" with the names of TOML's types."""

    def describe(types: str) -> str:
        names = (name for name in types.split(" | ") if name != "null")
        return " or ".join(_TOML_TYPES.get(name, name) for name in names)

    pattern = r"(^Expected|, got) `([\w |]+)`"
    problem = re.sub(pattern, lambda match: f"{match[1].lower()} {describe(match[2])}", problem)
    return problem.removeprefix("Object ")


def _unknown_keys(
    data: object, model: msgspec.inspect.Type, location: str
) -> Iterator[tuple[str, str, list[str]]]:
    match model, data:
        case msgspec.inspect.StructType(fields=fields), dict(table):
            types = {field.encode_name: field.type for field in fields}
            for key, value in table.items():
                if key in types:
                    yield from _unknown_keys(value, types[key], f"{location}{key}.")
                else:
                    yield location, key, list(types)
        case msgspec.inspect.DictType(value_type=value_type), dict(table):
            for key, value in table.items():
                yield from _unknown_keys(value, value_type, f"{location}{key}.")
        case msgspec.inspect.VarTupleType(item_type=item_type), list(items):
            for item in items:
                yield from _unknown_keys(item, item_type, location)
        case msgspec.inspect.UnionType(types=members), _:
            for member in members:
                yield from _unknown_keys(data, member, location)


def _expected_format(model: msgspec.inspect.Type, keys: list[str]) -> str | None:
    """Describe the format of the value at the TOML key path `keys`, for a hint, or return None."""
    match model:
        case msgspec.inspect.Metadata(extra_json_schema={"description": str(text)}):
            return text
        case msgspec.inspect.StructType(fields=fields) if keys:
            types = {field.encode_name: field.type for field in fields}
            return _expected_format(types[keys[0]], keys[1:]) if keys[0] in types else None
        case msgspec.inspect.VarTupleType(item_type=msgspec.inspect.StructType()) if not keys:
            return "each of these tables with double brackets: [[...]]"
        case (
            msgspec.inspect.VarTupleType(item_type=inner)
            | msgspec.inspect.DictType(value_type=inner)
        ):
            return _expected_format(inner, keys)
        case msgspec.inspect.UnionType(types=members):
            return next(filter(None, (_expected_format(member, keys) for member in members)), None)
    return None
