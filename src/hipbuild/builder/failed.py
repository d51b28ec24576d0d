"""A failed build is kept with its last step, so that a person can go on from there."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote

import msgspec

from hipbuild import events, files, process
from hipbuild.builder.edits import Edits, counting_as_no_edit, edits_since, keep_baseline
from hipbuild.builder.plan import Plan
from hipbuild.builder.workspace import StartedStep, Workspace
from hipbuild.documents import now, read_record, write_record
from hipbuild.errors import BuildError, CheckError, HipbuildError
from hipbuild.source import originals_of
from hipbuild.wording import listed

_RECORD = "private/failure.json"
_SUPERSEDED = "private/superseded"


class _Record(msgspec.Struct, frozen=True, kw_only=True):
    schema: int = 1
    recipe: str
    recipe_uri: str
    """Of its file. A path may have bytes that JSON cannot hold."""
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

    def __str__(self) -> str:
        record = self.record
        file, time = unquote(record.recipe_uri.removeprefix("file://")), record.created[:19]
        return (
            f"the build of {file} for {', '.join(record.targets)} "
            f"that failed at {time.replace('T', ' ')} UTC"
        )

    def is_of(self, recipe_path: Path) -> bool:
        return self.record.recipe_uri == recipe_path.resolve().as_uri()

    @property
    def is_superseded(self) -> bool:
        return (self.workspace / _SUPERSEDED).exists()

    @property
    def project(self) -> Path:
        return self.workspace / self.record.project

    def edits(self) -> Edits:
        return edits_since(self.workspace / "baseline", self.project, self._originals)

    @property
    def _originals(self) -> set[str]:
        return originals_of(self.workspace / "source")

    def repeat_last_step(self) -> int:
        """In the present environment, which the person may have changed. Return its exit status."""
        assert self.record.step
        with counting_as_no_edit(self.workspace / "baseline", self.project, self._originals):
            return process.attached(self.record.step.command, cwd=self.project, env=os.environ)


def failed_builds(cache_dir: Path, trees: Path) -> list[FailedBuild]:
    """The newest first."""
    names = (path.name for path in trees.glob("*") if path.is_dir())
    found = filter(None, (FailedBuild.open(Workspace(cache_dir, name, trees)) for name in names))
    return sorted(found, key=lambda build: build.record.created, reverse=True)


@contextmanager
def kept_on_failure(workspace: Workspace, plan: Plan) -> Iterator[None]:
    _rescue_edits(workspace)
    try:
        yield
    except (BuildError, CheckError):
        with suppress(OSError):  # The build's own error matters more than a full disk.
            _keep(workspace, plan)
            arch = ",".join(map(str, plan.targets))
            events.note(f"to look into it: hipbuild shell {plan.recipe.name} --arch {arch}")
        raise
    for earlier in failed_builds(workspace.cache_dir, workspace.trees):
        if earlier.is_of(plan.recipe_path) and {*earlier.record.targets} <= {
            *map(str, plan.targets)
        }:
            with suppress(OSError):
                (earlier.workspace / _SUPERSEDED).touch()


def _keep(workspace: Workspace, plan: Plan) -> None:
    project = plan.source.project_in(workspace / "source")
    keep_baseline(project, workspace / "baseline")
    # The variables that the user passed on may be secrets.
    (workspace / _RECORD).parent.mkdir(mode=0o700)
    record = _Record(
        recipe=plan.recipe.name,
        recipe_uri=plan.recipe_path.resolve().as_uri(),
        targets=tuple(map(str, plan.targets)),
        project=os.path.relpath(project, workspace.root),
        step=workspace.steps[-1] if workspace.steps else None,
        created=now(),
    )
    write_record(workspace / _RECORD, record)


def _rescue_edits(workspace: Workspace) -> None:
    if not ((earlier := FailedBuild.open(workspace)) and (edits := earlier.edits())):
        return
    saved = workspace.log_file.with_name(f"{workspace.name}-{now().replace(':', '')}")
    for parts, ending, what in (
        (edits.patch, ".patch", "the failed one"),
        (edits.generated, "-generated.patch", "generated files"),
    ):
        if parts:
            files.write_atomically(patch := Path(f"{saved}{ending}"), b"".join(parts.values()))
            events.warn(f"this build starts afresh; your edits to {what} are saved in {patch}")
    if present := [name for name in edits.unsavable if os.path.lexists(earlier.project / name)]:
        for name in present:
            (saved / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.move(earlier.project / name, saved / name)
        events.warn(f"no patch can hold {listed(present)}; look for them in {saved}")
