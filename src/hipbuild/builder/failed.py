"""A failed build is kept with its last step, so that a person can go on from there."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import msgspec

from hipbuild import events, files, process
from hipbuild.builder.edits import counting_as_no_edit, edits_since, keep_baseline
from hipbuild.builder.plan import Plan
from hipbuild.builder.workspace import StartedStep, Workspace
from hipbuild.documents import now, read_record, write_record
from hipbuild.errors import BuildError, CheckError, HipbuildError

_RECORD = "private/failure.json"


class _Record(msgspec.Struct, frozen=True, kw_only=True):
    schema: int = 1
    recipe: str
    targets: tuple[str, ...]
    project: str
    """From the workspace."""
    step: StartedStep | None
    created: str


@dataclass(frozen=True)
class FailedBuild:
    workspace: Workspace
    record: _Record

    @classmethod
    def open(cls, workspace: Workspace) -> "FailedBuild | None":
        with suppress(OSError, HipbuildError):
            return cls(workspace, read_record(workspace / _RECORD, _Record))
        return None

    @property
    def project(self) -> Path:
        return self.workspace / self.record.project

    def edits(self) -> dict[str, bytes]:
        return edits_since(self.workspace / "baseline", self.project)

    def repeat_last_step(self) -> int:
        """In the present environment, which the person may have changed. Return its exit status."""
        assert self.record.step
        with counting_as_no_edit(self.workspace / "baseline", self.project):
            return process.attached(self.record.step.command, cwd=self.project, env=os.environ)


def failed_builds(cache_dir: Path) -> list[FailedBuild]:
    """The newest first."""
    names = (path.name for path in cache_dir.glob("builds/*") if path.is_dir())
    found = filter(None, (FailedBuild.open(Workspace(cache_dir, name)) for name in names))
    return sorted(found, key=lambda build: build.record.created, reverse=True)


@contextmanager
def kept_on_failure(workspace: Workspace, plan: Plan) -> Iterator[None]:
    _rescue_edits(workspace)
    try:
        yield
    except (BuildError, CheckError):
        with suppress(OSError):  # The build's own error matters more than a full disk.
            _keep(workspace, plan)
            events.note(f"to look into it: hipbuild shell {plan.recipe.name}")
        raise


def _keep(workspace: Workspace, plan: Plan) -> None:
    project = plan.source.project_in(workspace / "source")
    keep_baseline(project, workspace / "baseline")
    # The variables that the user passed on may be secrets.
    (workspace / _RECORD).parent.mkdir(mode=0o700)
    record = _Record(
        recipe=plan.recipe.name,
        targets=tuple(map(str, plan.targets)),
        project=os.path.relpath(project, workspace.root),
        step=workspace.steps[-1] if workspace.steps else None,
        created=now(),
    )
    write_record(workspace / _RECORD, record)


def _rescue_edits(workspace: Workspace) -> None:
    if (earlier := FailedBuild.open(workspace)) and (edits := earlier.edits()):
        stamp = now().replace(":", "")
        patch = workspace.log_file.with_name(f"{workspace.name}-{stamp}.patch")
        files.write_atomically(patch, b"".join(edits.values()))
        events.warn(f"this build starts afresh; your edits to the failed one are saved in {patch}")
