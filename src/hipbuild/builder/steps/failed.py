"""A failed build is kept with its last step, so that a person can go on from there."""

import json
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal
from urllib.parse import unquote_to_bytes

import msgspec

from hipbuild.base import events, files, process
from hipbuild.base.errors import BuildError, CheckError
from hipbuild.base.records import now
from hipbuild.base.wording import listed
from hipbuild.builder.plan.model import Plan
from hipbuild.builder.source.chosen import ChosenSource
from hipbuild.builder.steps.baseline import PRIVATE, read_baseline, take_baseline
from hipbuild.builder.steps.edits import ShellEdits, counting_as_generated, edits_since
from hipbuild.builder.steps.workspace import StartedStep, Workspace

_RECORD = f"{PRIVATE}/failure.json"
_SUPERSEDED = f"{PRIVATE}/superseded"


class _FailureRecord(msgspec.Struct, frozen=True, kw_only=True):
    schema: Literal[1] = 1
    recipe: str
    recipe_uri: str
    """Of its file, with links followed."""
    recipe_folder: str | None = None
    """Where its paths start, which is elsewhere if the file is a link."""
    targets: tuple[str, ...]
    project: str
    """From the workspace."""
    step: StartedStep | None
    created: str


@dataclass(frozen=True)
class FailedBuild:
    """The folder of a build that has failed, and what is known of it."""

    workspace: Workspace
    record: _FailureRecord

    @classmethod
    def open(cls, workspace: Workspace) -> "FailedBuild | None":
        """Return the failed build in this folder, if there is one that this user may open."""
        with suppress(OSError, ValueError, msgspec.ValidationError):
            record = msgspec.convert(json.loads((workspace / _RECORD).read_bytes()), _FailureRecord)
            return cls(workspace, record)
        return None

    def __str__(self) -> str:
        targets, time = ", ".join(self.record.targets), self.record.created[:19].replace("T", " ")
        return f"the build of {self.recipe_path} for {targets} that failed at {time} UTC"

    @property
    def recipe_path(self) -> Path:
        """The recipe's file, with links followed."""
        return Path(os.fsdecode(unquote_to_bytes(self.record.recipe_uri.removeprefix("file://"))))

    def is_of(self, recipe_path: Path) -> bool:
        """Return whether it is a build of the recipe in this file."""
        return self.record.recipe_uri == recipe_path.resolve().as_uri()

    @property
    def is_superseded(self) -> bool:
        """Whether a later build of its recipe and targets has succeeded."""
        return (self.workspace / _SUPERSEDED).exists()

    @property
    def project(self) -> Path:
        """The project's folder in the kept source."""
        return self.workspace / self.record.project

    def edits(self) -> ShellEdits:
        """Return what has been changed since the failure. If git fails, err towards more."""
        root = self.workspace.root
        return edits_since(read_baseline(root), root, self.record.project)

    def repeat_last_step(self) -> int:
        """Run the last step again, in the present environment, and return its exit status."""
        assert self.record.step
        with counting_as_generated(read_baseline(self.workspace.root), self.workspace.root):
            return process.attached(self.record.step.command, cwd=self.project, env=os.environ)


def failed_builds(cache_dir: Path, trees: Path) -> list[FailedBuild]:
    """Return the failed builds that are kept in `trees`, the newest first."""
    names = (path.name for path in trees.glob("*") if path.is_dir())
    found = filter(None, (FailedBuild.open(Workspace(cache_dir, name, trees)) for name in names))
    return sorted(found, key=lambda build: build.record.created, reverse=True)


@contextmanager
def kept_on_failure(workspace: Workspace, plan: Plan, source: ChosenSource) -> Iterator[None]:
    """Save the edits to an earlier try first, and keep this one for `shell` if it fails."""
    _rescue_edits(workspace)
    try:
        yield
    except (BuildError, CheckError):
        with suppress(OSError):  # The build's own error matters more than a full disk.
            _keep(workspace, plan, source.project_in(workspace / "source"))
            arch = ",".join(map(str, plan.targets))
            events.hint(f"to debug the build: hipbuild shell {plan.recipe.name} --arch {arch}")
        raise
    targets = set(map(str, plan.targets))
    for earlier in failed_builds(workspace.cache_dir, workspace.trees):
        if earlier.is_of(plan.recipe_path) and targets.issuperset(earlier.record.targets):
            with suppress(OSError):
                (earlier.workspace / _SUPERSEDED).touch()


def _keep(workspace: Workspace, plan: Plan, project: Path) -> None:
    (workspace / PRIVATE).mkdir(mode=0o700)
    take_baseline(workspace.root)
    record = _FailureRecord(
        recipe=plan.recipe.name,
        recipe_uri=plan.recipe_path.resolve().as_uri(),
        recipe_folder=str(plan.recipe_path.parent.resolve()),
        targets=tuple(map(str, plan.targets)),
        project=os.path.relpath(project, workspace.root),
        step=workspace.steps[-1] if workspace.steps else None,
        created=now(),
    )
    # A variable need not be UTF-8, which msgspec's own JSON demands.
    files.write_atomically(workspace / _RECORD, json.dumps(msgspec.to_builtins(record)).encode())


def _rescue_edits(workspace: Workspace) -> None:
    # Only copy, so that a failure here stops the build with the edited tree still whole.
    earlier = FailedBuild.open(workspace)
    edits = earlier.edits() if earlier else None
    if not edits:
        return
    saved = workspace.log_file.with_name(f"{workspace.name}-{now().replace(':', '')}")
    saved.parent.mkdir(parents=True, exist_ok=True)
    saved.mkdir(mode=0o700)
    if edits.patch:
        patch = saved / "edits.patch"
        files.write_atomically(patch, edits.patch)
        events.warn(f"this build starts afresh; your edits to the failed one are saved in {patch}")
    for name in edits.left_out:
        _copy_whole(workspace / name, saved, name)
    if edits.left_out:
        events.warn(f"no patch holds {listed(edits.left_out)}; look for them in {saved}")


def _copy_whole(path: Path, saved: Path, name: str) -> None:
    if path.is_dir() and path.name == ".git":
        shutil.copytree(path, saved / name, symlinks=True)
    elif _is_a_file_still(path, name):
        (saved / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy2(path, saved / name, follow_symlinks=False)
    else:
        with (saved / "deleted.txt").open("ab") as deleted:
            deleted.write(os.fsencode(f"{name}\n"))


def _is_a_file_still(path: Path, name: str) -> bool:
    # One that is reached through a link is another file.
    folders = path.parents[: name.count("/")]
    return (path.is_symlink() or path.is_file()) and not any(map(Path.is_symlink, folders))
