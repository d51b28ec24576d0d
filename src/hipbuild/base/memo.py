"""Answers that take long to work out, kept in the cache."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import msgspec

from hipbuild.base import events
from hipbuild.base.errors import InputError, MissingError
from hipbuild.base.files import is_writable, sha256_of
from hipbuild.base.records import digest_of, read_record, write_record

_QUICKLY_HASHED = 1 << 20


class _Answer(msgspec.Struct, kw_only=True):
    schema: Literal[1] = 1
    value: str
    digest: str
    """Of the value, which may be any text, so that nothing else would show damage."""


@dataclass(frozen=True)
class Memo:
    """Answers kept in the cache. One that is lost or damaged is simply worked out again."""

    folder: Path
    read_only: bool = False

    def get(self, *question: object) -> str | None:
        """Return the answer that is kept for `question`, if there is one."""
        with suppress(OSError, MissingError, InputError):
            answer = read_record(self._path(question), _Answer)
            if answer.digest == digest_of(answer.value):
                return answer.value
        return None

    def put(self, *question: object, answer: str) -> None:
        """Keep the answer to `question`, if the cache can be written to."""
        if not self.read_only and is_writable(self.folder):
            write_record(self._path(question), _Answer(value=answer, digest=digest_of(answer)))

    def sha256_of(self, path: Path) -> str:
        """Return the sha256 of a file. A large one is read again only if it has been touched."""
        status = path.stat()
        if status.st_size <= _QUICKLY_HASHED:
            return sha256_of(path)
        question = ("sha256", str(path), status.st_ino, status.st_size, status.st_ctime_ns)
        digest = self.get(*question)
        if not digest:
            with events.task(f"reading {path.name}"):
                digest = sha256_of(path)
            with suppress(OSError):
                self.put(*question, answer=digest)
        return digest

    def _path(self, question: object) -> Path:
        return self.folder / f"{digest_of(ascii(question))[:32]}.json"
