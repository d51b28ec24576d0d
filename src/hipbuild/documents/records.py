"""JSON records. Readers ignore keys that they do not know, and refuse a higher schema."""

import hashlib
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime, timezone
from pathlib import Path
from typing import TypeVar

import msgspec

from hipbuild import events
from hipbuild.errors import InputError, MissingError
from hipbuild.files import is_writable, sha256_of, write_atomically

T = TypeVar("T")

SCHEMA = 1
_QUICKLY_HASHED = 1 << 20


class _Header(msgspec.Struct):
    schema: int


def refuse_newer_schema(schema: object, origin: object) -> None:
    if isinstance(schema, int) and schema > SCHEMA:
        raise InputError(
            "newer-schema",
            f"{origin} has schema {schema}, and this hipbuild reads up to {SCHEMA}",
            hint="upgrade hipbuild",
        )


def read_record(path: Path, model: type[T]) -> T:
    return decode_record(path.read_bytes(), model, path)


def decode_record(content: bytes, model: type[T], origin: object) -> T:
    try:
        refuse_newer_schema(msgspec.json.decode(content, type=_Header).schema, origin)
        return msgspec.json.decode(content, type=model)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise damaged_error(origin, error) from error


def damaged_error(origin: object, reason: object) -> MissingError:
    """Return the error for a record that cannot be used."""
    return MissingError(
        "damaged-record",
        f"{origin} is damaged: {reason}",
        hint="restore it from a backup, or delete it and run this again",
    )


def encode_record(record: object) -> bytes:
    return msgspec.json.format(msgspec.json.encode(record)) + b"\n"


def write_record(path: Path, record: object) -> None:
    write_atomically(path, encode_record(record))


def now() -> str:
    return datetime.now(timezone.utc).isoformat(timespec="milliseconds")


def digest_of(value: object) -> str:
    """A sha256 of structured data that does not depend on the order of its keys."""
    return hashlib.sha256(msgspec.json.encode(value, order="sorted")).hexdigest()


class _Answer(_Header):
    value: str
    digest: str | None = None
    """Of the value, which may be any text, so that nothing else would show damage."""


@dataclass(frozen=True)
class Memo:
    """Answers kept in the cache. One that is lost or damaged is simply worked out again."""

    folder: Path
    read_only: bool = False

    def get(self, *question: object) -> str | None:
        with suppress(OSError, MissingError, InputError):
            answer = read_record(self._path(question), _Answer)
            if answer.digest in (None, digest_of(answer.value)):
                return answer.value
        return None

    def put(self, *question: object, answer: str) -> None:
        if not self.read_only and is_writable(self.folder):
            write_record(self._path(question), _Answer(SCHEMA, answer, digest_of(answer)))

    def sha256_of(self, path: Path) -> str:
        """A large file is read again only if it has been touched."""
        status = path.stat()
        if status.st_size <= _QUICKLY_HASHED:
            return sha256_of(path)
        question = ("sha256", str(path), status.st_ino, status.st_size, status.st_ctime_ns)
        if not (digest := self.get(*question)):
            with events.task(f"reading {path.name}"):
                digest = sha256_of(path)
            with suppress(OSError):
                self.put(*question, answer=digest)
        return digest

    def _path(self, question: object) -> Path:
        return self.folder / f"{digest_of(ascii(question))[:32]}.json"
