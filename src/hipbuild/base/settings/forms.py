"""The types that a setting can have, each with its validation and conversion."""

import os
import re
import shlex
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Annotated, Any
from urllib.parse import unquote, urlsplit

import msgspec

from hipbuild.base.errors import InputError
from hipbuild.base.paths import absolute
from hipbuild.base.redaction import with_strings
from hipbuild.base.toml import Table

BOOLEANS = dict.fromkeys(("1", "true", "yes", "on"), True)
BOOLEANS |= dict.fromkeys(("0", "false", "no", "off"), False)

_Text = Annotated[str, msgspec.Meta(min_length=1, pattern=r"^[^\x00]*$")]
_Texts = _Text | tuple[_Text, ...]
_Option = bool | int | str


class MatrixEntry(Table, frozen=True):
    """A [[build]] table. Each list is an axis of the build matrix."""

    recipe: _Text | Annotated[tuple[_Text, ...], msgspec.Meta(min_length=1)]
    arch: _Texts = ()
    fat: bool = False
    ref: _Texts = ()
    source: _Text | None = None
    options: dict[str, _Option | Annotated[tuple[_Option, ...], msgspec.Meta(min_length=1)]] = {}
    rocm: _Texts = ()
    python: _Texts = ()
    torch: _Texts = ()
    image: _Texts = ()


@dataclass(frozen=True, eq=False)
class Form:
    """How one type of setting is validated and converted."""

    written: object
    """The type that the setting's raw value must have in a configuration file."""
    read: Callable[[Any, Path], object] = lambda value, _base: value
    """Converts a raw value to the setting's value, given the base directory for relative paths."""
    from_variable: Callable[[str], object] | None = str
    """Converts an environment variable to a raw value. None for tables, which have no variable."""


def number(highest: int) -> Form:
    """Return the setting type for an integer from 1 to `highest`."""
    written = Annotated[int, msgspec.Meta(ge=1, le=highest)]
    return Form(written, from_variable=lambda text: int(text) if text.isdecimal() else text)


def matching(pattern: str, description: str) -> Form:
    """Return the setting type for a string that matches `pattern`. Errors show `description`."""
    return Form(Annotated[str, msgspec.Meta(pattern=rf"^{pattern}\Z", description=description)])


def _is_url(text: str) -> bool:
    if "://" not in text and not text.startswith("file:"):
        return False
    try:
        urlsplit(text)
    except ValueError as error:
        message = f"{text} is not a valid URL: {error}"
        raise InputError("bad-setting", message, hint="write it as https://host/path") from error
    return True


def directory_or_url(text: str, base: Path) -> Path | str:
    """Parse a wheelhouse location as an absolute directory path or an HTTP(S) URL."""
    if not _is_url(text):
        return absolute(text, base)
    if text.startswith("file:"):
        return absolute(unquote(urlsplit(text).path), base)
    if re.match(r"https?://", text):
        return text
    raise InputError(
        "bad-setting",
        f"the wheelhouse {text} is not a directory or an HTTP(S) URL",
        hint="specify the directory where it is mounted, or its https:// URL",
    )


def _as_url(text: str, base: Path) -> str:
    return text if _is_url(text) else absolute(text, base).as_uri()


def _as_path(text: str, base: Path, *, is_path: bool = True) -> str:
    return text if _is_url(text) or not is_path else str(absolute(text, base))


def _name_or_path(text: str, base: Path) -> str:
    return _as_path(text, base, is_path="/" in text or os.path.isdir(base / text))  # noqa: PTH112


def _recipe(text: str, base: Path) -> str:
    if text.startswith(("pypi:", "git+")):
        return text
    return _as_path(
        text, base, is_path="/" in text or text == "." or text.lower().endswith(".toml")
    )


def _image(text: str, base: Path) -> str:
    looks_like_a_path = text.startswith((".", "~")) or text.endswith(".sif")
    return _as_path(text, base, is_path=looks_like_a_path or os.access(base / text, os.F_OK))


def _directory_with_variables(text: str, base: Path) -> str:
    return _as_path(text, base, is_path=not text.startswith("$"))


def _directories(names: tuple[str, ...], base: Path) -> tuple[Path, ...]:
    return tuple(absolute(name, base) for name in names)


def _search_path(text: str) -> list[str]:
    return [part for part in text.split(os.pathsep) if part]


def _arguments(given: str | tuple[str, ...], _base: Path) -> tuple[str, ...]:
    try:
        return tuple(shlex.split(given) if isinstance(given, str) else given)
    except ValueError as error:
        raise InputError(
            "bad-setting",
            f"failed to split {given} into arguments: {str(error).lower()}",
            hint="quote it as for a shell, as in --runner 'srun --gres=gpu:1'",
        ) from error


def _arguments_by_name(table: dict[str, Any], base: Path) -> dict[str, tuple[str, ...]]:
    return {name: _arguments(given, base) for name, given in table.items()}


def _matrix(entries: tuple[MatrixEntry, ...], base: Path) -> tuple[MatrixEntry, ...]:
    readers = {"recipe": _recipe, "source": _as_path, "image": _image}
    readers |= dict.fromkeys(("rocm", "python"), _name_or_path)

    def with_absolute_paths(entry: MatrixEntry) -> MatrixEntry:
        changes = {
            key: with_strings(getattr(entry, key), partial(read, base=base))
            for key, read in readers.items()
        }
        return msgspec.structs.replace(entry, **changes)

    return tuple(map(with_absolute_paths, entries))


TEXT = Form(_Text)
TEXT_OR_NUMBER = Form(_Text | int)
ONE_OR_MORE = Form(_Texts, lambda given, _base: (given,) if isinstance(given, str) else given)
BOOLEAN = Form(bool, from_variable=lambda text: BOOLEANS.get(text.lower(), text))
DIRECTORY = Form(_Text, absolute)
DIRECTORIES = Form(tuple[_Text, ...], _directories, _search_path)
DIRECTORY_OR_URL = Form(_Text, directory_or_url)
DIRECTORY_WITH_VARIABLES = Form(_Text, _directory_with_variables)
URL_OR_DIRECTORY = Form(_Text, _as_url)
NAME_OR_PATH = Form(_Text, _name_or_path)
IMAGE = Form(_Text, _image)
SEARCH_PATH = Form(tuple[_Text, ...], from_variable=_search_path)
VARIABLE_NAMES = Form(tuple[_Text, ...], from_variable=re.compile(r"[^\s,;:]+").findall)
ARGUMENTS = Form(_Texts, _arguments)
ARGUMENTS_BY_NAME = Form(dict[str, _Texts], _arguments_by_name, from_variable=None)
MATRIX = Form(tuple[MatrixEntry, ...], _matrix, from_variable=None)
