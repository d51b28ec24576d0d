"""Read and write JSON records. Readers ignore unknown keys and reject a newer schema.

The model of each stored format declares the schema numbers it supports: `schema: Literal[1]`.
"""

import hashlib
from datetime import datetime, timezone
from pathlib import Path
from typing import TypeVar, get_args, get_type_hints

import msgspec

from hipbuild.base.errors import InputError, MissingError
from hipbuild.base.files import write_atomically

T = TypeVar("T")


class _Header(msgspec.Struct):
    schema: int


def reject_newer_schema(schema: object, model: type, origin: object) -> None:
    """Raise an error if a file's `schema` number is higher than any that `model` supports.

    `origin` identifies the file in the error message.
    """
    if not isinstance(schema, int) or schema <= 1:
        return
    newest = max(get_args(get_type_hints(model)["schema"]))
    if schema > newest:
        raise InputError(
            "newer-schema",
            f"{origin} has schema {schema}, but this version of hipbuild supports up to {newest}",
            hint="upgrade hipbuild",
        )


def read_record(path: Path, model: type[T]) -> T:
    """Read a JSON file as a `model`."""
    return decode_record(path.read_bytes(), model, path)


def decode_record(content: bytes, model: type[T], origin: object) -> T:
    """Decode JSON as a `model`. `origin` identifies the source in error messages."""
    try:
        reject_newer_schema(msgspec.json.decode(content, type=_Header).schema, model, origin)
        return msgspec.json.decode(content, type=model)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise damaged_error(origin, error) from error


def damaged_error(origin: object, reason: object) -> MissingError:
    """Return the error for a corrupt or invalid record."""
    return MissingError(
        "damaged-record",
        f"{origin} is damaged: {reason}",
        hint="restore it from a backup, or delete it and try again",
    )


def encode_record(record: object) -> bytes:
    """Return a record as indented JSON."""
    return msgspec.json.format(msgspec.json.encode(record)) + b"\n"


def write_record(path: Path, record: object) -> None:
    """Write a record to a JSON file atomically."""
    write_atomically(path, encode_record(record))


def now() -> str:
    """Return the current UTC time in the ISO 8601 format that records use."""
    return datetime.now(timezone.utc).isoformat(timespec="milliseconds")


def digest_of(value: object) -> str:
    """Return the SHA-256 of structured data, independent of key order."""
    return hashlib.sha256(msgspec.json.encode(value, order="sorted")).hexdigest()
