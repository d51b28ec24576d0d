"""A job as a file, for a container or a Slurm node; and its result, as the file that comes back."""

import json
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any, ClassVar, Literal, TypeVar

import msgspec

from hipbuild.base import files
from hipbuild.base.errors import BuildError, CheckError, HipbuildError, InputError, MissingError
from hipbuild.base.records import refuse_newer_schema
from hipbuild.builder.job import RunOptions
from hipbuild.builder.plan.spec import BuildSpec, Pins
from hipbuild.builder.report import Artifact, Fetched
from hipbuild.builder.source.chosen import Staged

_Record = TypeVar("_Record", bound="_JobRecord")

# look:   report the version of HIP, and whether the wheelhouse has the build.
# reuse:  the same; and if the wheelhouse has the build, check and publish it.
# fetch:  download the build requirements.
# build:  build, check and publish.
# verify: check the job's `artifact`.
# A container is given the patched source for `fetch` and `build`, and for no other action.
Action = Literal["look", "reuse", "fetch", "build", "verify"]

_ERRORS = {kind.exit_code: kind for kind in (InputError, MissingError, BuildError, CheckError)}


class _JobRecord(msgspec.Struct, kw_only=True):
    FILE_NAME: ClassVar[str]

    schema: Literal[1] = 1

    def write(self, folder: Path) -> None:
        """Write this into a job's folder."""
        with files.draft_of(folder / self.FILE_NAME) as draft:
            draft.touch(mode=0o600)  # Settings may contain passwords, and errors quote the source.
            # A path need not be UTF-8, which msgspec's own JSON demands.
            draft.write_text(json.dumps(msgspec.to_builtins(self, enc_hook=os.fspath)))
            draft.replace(folder / self.FILE_NAME)

    @classmethod
    def read(cls: type[_Record], folder: Path) -> _Record:
        """Read one from a job's folder."""
        path = folder / cls.FILE_NAME
        table = json.loads(path.read_bytes())
        refuse_newer_schema(table.get("schema"), cls, path)
        return msgspec.convert(table, cls, dec_hook=lambda kind, text: kind(text))


class JobFile(_JobRecord, kw_only=True):
    """All that another hipbuild needs to be told to do one thing."""

    FILE_NAME: ClassVar[str] = "ticket.json"

    action: Action
    spec: BuildSpec
    settings: dict[str, Any]
    options: RunOptions = RunOptions()
    pins: Pins = Pins()
    artifact: Path | None = None
    """To verify: the file, or the result of the job that builds it."""
    staged: Staged | None = None
    variables: dict[str, str] = msgspec.field(default_factory=dict)
    umask: int | None = None


class JobResult(_JobRecord, kw_only=True):
    """What a job has done."""

    FILE_NAME: ClassVar[str] = "result.json"

    artifact: Artifact | None = None
    seconds: dict[str, float] = msgspec.field(default_factory=dict)
    fetched: Fetched | None = None
    hip: str | None = None
    """From `look` and `reuse`: the version of HIP, on which the patches may depend."""
    failures: list[tuple[int, str, str, str, str]] = msgspec.field(default_factory=list)
    log: Path | None = None

    def add_errors(self, errors: Iterable[HipbuildError]) -> None:
        """Note errors, so that the sender can raise them again."""
        for error in errors:
            self.failures += [
                (error.exit_code, error.code, error.message, error.hint, error.detail)
            ]
            self.log = error.log or self.log

    @property
    def errors(self) -> list[HipbuildError]:
        """The errors that were noted."""
        errors: list[HipbuildError] = []
        for exit_code, code, message, hint, detail in self.failures:
            errors.append(_ERRORS[exit_code](code, message, hint=hint, detail=detail))
            errors[-1].log = self.log
        return errors
