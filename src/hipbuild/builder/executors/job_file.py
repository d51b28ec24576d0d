"""The files that send a job to a container or a Slurm node, and bring its result back."""

import json
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any, ClassVar, Literal, TypeVar

import msgspec

from hipbuild.base import files
from hipbuild.base.errors import BuildError, CheckError, HipbuildError, InputError, MissingError
from hipbuild.base.records import reject_newer_schema
from hipbuild.builder.job import RunOptions
from hipbuild.builder.plan.spec import BuildSpec, Pins
from hipbuild.builder.report import Artifact, FetchResult
from hipbuild.builder.source.chosen import StagedSourceInfo

_Record = TypeVar("_Record", bound="_JobRecord")

# look:   report the version of HIP, and whether the wheelhouse has the build.
# reuse:  like `look`, but also check and publish the build if it exists.
# fetch:  download the build requirements.
# build:  build, check and publish.
# verify: check the job's `artifact`.
# A container is given the patched source only for `fetch` and `build`.
Action = Literal["look", "reuse", "fetch", "build", "verify"]

_ERRORS = {kind.exit_code: kind for kind in (InputError, MissingError, BuildError, CheckError)}


class _JobRecord(msgspec.Struct, kw_only=True):
    FILE_NAME: ClassVar[str]

    schema: Literal[1] = 1

    def write(self, directory: Path) -> None:
        """Write this object as a JSON file in a job's directory."""
        with files.temporary_path_for(directory / self.FILE_NAME) as temporary:
            # Settings may contain passwords, and errors quote the source.
            temporary.touch(mode=0o600)
            # msgspec's JSON encoder requires UTF-8, but a path may not be valid UTF-8.
            temporary.write_text(json.dumps(msgspec.to_builtins(self, enc_hook=os.fspath)))
            temporary.replace(directory / self.FILE_NAME)

    @classmethod
    def read(cls: type[_Record], directory: Path) -> _Record:
        """Read an object of this class from its JSON file in a job's directory."""
        path = directory / cls.FILE_NAME
        table = json.loads(path.read_bytes())
        reject_newer_schema(table.get("schema"), cls, path)
        return msgspec.convert(table, cls, dec_hook=lambda kind, text: kind(text))


class JobFile(_JobRecord, kw_only=True):
    """A request for hipbuild in a container or on a Slurm node to run one `Action`."""

    FILE_NAME: ClassVar[str] = "ticket.json"

    action: Action
    spec: BuildSpec
    settings: dict[str, Any]
    options: RunOptions = RunOptions()
    pins: Pins = Pins()
    artifact: Path | None = None
    """For the `verify` action: the artifact, or the result file of the job that builds it."""
    staged: StagedSourceInfo | None = None
    variables: dict[str, str] = msgspec.field(default_factory=dict)
    umask: int | None = None


class JobResult(_JobRecord, kw_only=True):
    """What hipbuild in a container or on a Slurm node reports back after running a `JobFile`."""

    FILE_NAME: ClassVar[str] = "result.json"

    artifact: Artifact | None = None
    seconds: dict[str, float] = msgspec.field(default_factory=dict)
    fetched: FetchResult | None = None
    hip: str | None = None
    """The toolchain's HIP version, which selects patches. Set by the `look` and `reuse` actions."""
    failures: list[tuple[int, str, str, str, str]] = msgspec.field(default_factory=list)
    log: Path | None = None

    def add_errors(self, errors: Iterable[HipbuildError]) -> None:
        """Record errors, so that the process that sent the job can raise them again."""
        for error in errors:
            self.failures += [
                (error.exit_code, error.code, error.message, error.hint, error.detail)
            ]
            self.log = error.log or self.log

    @property
    def errors(self) -> list[HipbuildError]:
        """The job's errors, as exceptions that can be raised again."""
        errors: list[HipbuildError] = []
        for exit_code, code, message, hint, detail in self.failures:
            errors.append(_ERRORS[exit_code](code, message, hint=hint, detail=detail))
            errors[-1].log = self.log
        return errors
