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
_SYNTAX_CURES = {
    "^(<{7}|={7}|>{7})": "settle its merge conflict",
    "^```": "remove the Markdown fences around it",
    "[\N{NO-BREAK SPACE}\N{ZERO WIDTH SPACE}]": "retype that line: it has an invisible character",
    r'"[^"]*\\': "in double quotes a backslash is written twice; or use single quotes",
}
_TOML_WORDS = {"object": "table", "str": "string", "int": "integer", "bool": "boolean"}


class Table(msgspec.Struct, frozen=True, rename="kebab", omit_defaults=True):
    """The base of every model that is read from TOML."""


def read_written(
    path: Path, *, code: str, hint: str = "check the path and its permissions"
) -> bytes:
    """A file that a person has written, with no byte order mark. Windows' UTF-16 becomes UTF-8."""
    try:
        with path.open("rb") as file:
            content = file.read(_LARGEST + 1)
    except OSError as error:
        raise InputError(code, f"cannot read {path}: {error.strerror}", hint=hint) from error
    if len(content) > _LARGEST:
        message = f"{path} has more than {size_text(_LARGEST)}, which is the limit"
        raise InputError(code, message, hint="see that it is the file that you mean")
    if content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return content.decode("utf-16", errors="replace").encode()
    return content.removeprefix(codecs.BOM_UTF8)


def read_text(path: Path, *, code: str) -> str:
    content = read_written(path, code=code)
    try:
        return content.decode()
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise InputError(
            code, f"{path}: line {line} is not UTF-8", hint="save the file as UTF-8"
        ) from error


def parse_toml(text: str) -> dict[str, Any]:
    return tomllib.loads(re.sub(r"\r\n?", "\n", text))


def read_toml(path: Path, *, code: str) -> dict[str, Any]:
    text = read_text(path, code=code)
    try:
        return parse_toml(text)
    except (ValueError, RecursionError) as error:
        number = re.search(r"at line (\d+)", str(error))
        line = "".join(re.split(r"\r\n?|\n", text)[int(number[1]) - 1 :][:1]) if number else ""
        cures = (cure for sign, cure in _SYNTAX_CURES.items() if re.search(sign, line))
        hint = next(cures, 'mend that line; text needs straight quotes, as in name = "value"')
        raise InputError(code, f"{path} is not valid TOML: {error}", hint=hint) from error


def convert_strictly(data: object, model: type[T], *, origin: object, code: str, page: str) -> T:
    """Turn parsed TOML into `model`. `page` is the documentation that the hint points to."""
    if isinstance(data, dict):
        refuse_newer_schema(data.get("schema"), model, origin)
    info = msgspec.inspect.type_info(model)
    for place, key, known in _unknown_keys(data, info, ""):
        raise InputError(code, f"{origin}: unknown key {place}{key}", hint=suggest(key, known))
    try:
        return msgspec.convert(data, model)
    except UnicodeError as error:
        raise InputError(code, f"{origin} is not UTF-8", hint="type it anew") from error
    except msgspec.ValidationError as error:
        text = str(error).replace("`", "").replace(" - at key in $.", " - at $.a key in ")
        problem, _, place = text.partition(" - at $.")
        problem = _in_toml_words(problem)
        is_of_the_value = not problem.startswith("missing key") and " " not in place
        wanted = is_of_the_value and _what_to_write(info, re.findall(r"[a-z][\w-]*", place))
        hint = (
            "give it a value, or leave it out"
            if problem == "it is empty"
            else f"see hipbuild's {page} for the format"
        )
        raise InputError(
            code,
            ": ".join(filter(None, (str(origin), place, problem))),
            hint=f"write {wanted}" if wanted else hint,
        ) from error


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
    """The description of the type that `keys` lead to."""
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


def _in_toml_words(problem: str) -> str:
    problem = re.sub(r"Expected str matching regex.*", "it has the wrong form", problem)
    problem = re.sub(r"Expected \w+ of length >= 1", "it is empty", problem)
    problem = problem.replace("Object missing required field", "missing key")
    problem = problem.replace("Invalid enum value", "it cannot be").replace(" | null", "")
    if problem.startswith("Expected"):
        problem = re.sub(r"\b(object|str|int|bool)\b", lambda word: _TOML_WORDS[word[0]], problem)
        problem = "expected" + problem.removeprefix("Expected").replace(" |", " or")
    return problem
