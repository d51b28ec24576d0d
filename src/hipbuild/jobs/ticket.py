"""A job as a file, for a container or a Slurm node; and its result, as the file that comes back."""

import os
from pathlib import Path
from typing import Any, Literal, TypeVar

import msgspec

from hipbuild import files
from hipbuild.documents import refuse_newer_schema
from hipbuild.errors import BuildError, CheckError, HipbuildError, InputError, MissingError
from hipbuild.jobs.job import Fetched, Pins
from hipbuild.jobs.order import Order
from hipbuild.jobs.report import Artifact
from hipbuild.source import Staged

T = TypeVar("T")

TICKET = "ticket.json"
RESULT = "result.json"

_ERRORS = {kind.exit_code: kind for kind in (InputError, MissingError, BuildError, CheckError)}


class Ticket(msgspec.Struct, frozen=True, kw_only=True):
    schema: int = 1
    action: Literal["build", "fetch", "look", "verify"]
    order: Order
    settings: dict[str, Any]
    pins: Pins = Pins()
    update: bool = False
    require_gpu: bool = False
    artifact: Path | None = None
    """To verify: the file, or the result of the job that builds it."""
    staged: Staged | None = None
    variables: dict[str, str] = {}
    umask: int | None = None


class Failure(msgspec.Struct, frozen=True):
    exit_code: int
    code: str
    message: str
    hint: str
    detail: str

    @classmethod
    def of(cls, error: HipbuildError) -> "Failure":
        return cls(error.exit_code, error.code, error.message, error.hint, error.detail)

    def error(self) -> HipbuildError:
        return _ERRORS[self.exit_code](self.code, self.message, hint=self.hint, detail=self.detail)


class Result(msgspec.Struct, kw_only=True):
    schema: int = 1
    artifact: Artifact | None = None
    fetched: Fetched | None = None
    failures: list[Failure] = []
    needs_source: bool = False
    hip: str | None = None
    """With `needs_source`: the version that decides its patches."""

    @property
    def errors(self) -> list[HipbuildError]:
        return [failure.error() for failure in self.failures]


def write(path: Path, record: Ticket | Result) -> None:
    """A ticket is private, since settings and variables may hold passwords."""
    with files.draft_of(path) as draft:
        draft.touch(mode=0o600 if isinstance(record, Ticket) else 0o666)
        draft.write_bytes(msgspec.json.encode(record, enc_hook=os.fspath))
        draft.replace(path)


def read(path: Path, model: type[T]) -> T:
    content = path.read_bytes()
    refuse_newer_schema(msgspec.json.decode(content).get("schema"), path)
    return msgspec.json.decode(content, type=model, dec_hook=lambda kind, text: kind(text))
