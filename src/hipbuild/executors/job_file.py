"""A job as a file, for a container or a Slurm node; and its result, as the file that comes back."""

import json
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any, Literal, TypeVar

import msgspec

from hipbuild.base import files
from hipbuild.base.errors import BuildError, CheckError, HipbuildError, InputError, MissingError
from hipbuild.base.records import refuse_newer_schema
from hipbuild.pipeline.job import RunOptions
from hipbuild.pipeline.report import Artifact, Fetched
from hipbuild.plan.spec import BuildSpec, Pins
from hipbuild.source.staged import Staged

T = TypeVar("T")

Action = Literal["look", "fetch", "build", "verify"]

JOB_FILE = "ticket.json"
RESULT_FILE = "result.json"

_ERRORS = {kind.exit_code: kind for kind in (InputError, MissingError, BuildError, CheckError)}


class JobFile(msgspec.Struct, frozen=True, kw_only=True):
    """All that another hipbuild needs to be told to do one thing."""

    schema: Literal[1] = 1
    action: Action
    spec: BuildSpec
    settings: dict[str, Any]
    options: RunOptions = RunOptions()
    pins: Pins = Pins()
    artifact: Path | None = None
    """To verify: the file, or the result of the job that builds it."""
    staged: Staged | None = None
    variables: dict[str, str] = {}
    umask: int | None = None


class JobResult(msgspec.Struct, kw_only=True):
    """What a job has done."""

    schema: Literal[1] = 1
    artifact: Artifact | None = None
    fetched: Fetched | None = None
    hip: str | None = None
    """After a job with no source: the version of HIP there, on which the source's patches may depend."""
    failures: list[tuple[int, str, str, str, str]] = []

    def add_errors(self, errors: Iterable[HipbuildError]) -> None:
        """Note errors, so that the sender can raise them again."""
        self.failures += [(e.exit_code, e.code, e.message, e.hint, e.detail) for e in errors]

    @property
    def errors(self) -> list[HipbuildError]:
        """The errors that were noted."""
        return [
            _ERRORS[exit_code](code, message, hint=hint, detail=detail)
            for exit_code, code, message, hint, detail in self.failures
        ]


def write_job_record(path: Path, record: JobFile | JobResult) -> None:
    """Write a job or its result. A job is private, since its settings may hold passwords."""
    with files.draft_of(path) as draft:
        draft.touch(mode=0o600 if isinstance(record, JobFile) else 0o666)
        # A path need not be UTF-8, which msgspec's own JSON demands.
        draft.write_text(json.dumps(msgspec.to_builtins(record, enc_hook=os.fspath)))
        draft.replace(path)


def read_job_record(path: Path, model: type[T]) -> T:
    """Read a job or its result."""
    table = json.loads(path.read_bytes())
    refuse_newer_schema(table.get("schema"), model, path)
    return msgspec.convert(table, model, dec_hook=lambda kind, text: kind(text))
