"""Keep a failed build's directory and its last step, so that `hipbuild shell` can resume it."""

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
from hipbuild.base.wording import format_list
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
    """The URI of the recipe file, with symlinks resolved."""
    recipe_folder: str | None = None
    """The directory that the recipe's relative paths start from.

    If the recipe file is a symlink, this is the symlink's directory, not its target's.
    """
    targets: tuple[str, ...]
    project: str
    """The project's directory, relative to the workspace."""
    step: StartedStep | None
    created: str


@dataclass(frozen=True)
class FailedBuild:
    """The workspace of a failed build, and the record of its failure."""

    workspace: Workspace
    record: _FailureRecord

    @classmethod
    def open(cls, workspace: Workspace) -> "FailedBuild | None":
        """Return the failed build in `workspace`, or None if there is none or it is unreadable."""
        with suppress(OSError, ValueError, msgspec.ValidationError):
            record = msgspec.convert(json.loads((workspace / _RECORD).read_bytes()), _FailureRecord)
            return cls(workspace, record)
        return None

    def __str__(self) -> str:
        targets = ", ".join(self.record.targets)
        time = self.record.created[:19].replace("T", " ")
        return f"the build of {self.recipe_path} for {targets} that failed at {time} UTC"

    @property
    def recipe_path(self) -> Path:
        """The path of the recipe file, with symlinks resolved."""
        return Path(os.fsdecode(unquote_to_bytes(self.record.recipe_uri.removeprefix("file://"))))

    def is_of(self, recipe_path: Path) -> bool:
        """Return whether this is a build of the recipe at `recipe_path`."""
        return self.record.recipe_uri == recipe_path.resolve().as_uri()

    @property
    def is_superseded(self) -> bool:
        """Whether a later build of the same recipe and targets has succeeded."""
        return (self.workspace / _SUPERSEDED).exists()

    @property
    def project(self) -> Path:
        """The project's directory in the build's copy of the source."""
        return self.workspace / self.record.project

    def edits(self) -> ShellEdits:
        """Return the changes that the user has made to the workspace since the build failed."""
        root = self.workspace.root
        return edits_since(read_baseline(root), root, self.record.project)

    def repeat_last_step(self) -> int:
        """Run the last step again, in the current environment, and return its exit status."""
        assert self.record.step
        with counting_as_generated(read_baseline(self.workspace.root), self.workspace.root):
            return process.attached(self.record.step.command, cwd=self.project, env=os.environ)


def failed_builds(cache_dir: Path, trees: Path) -> list[FailedBuild]:
    """Return the failed builds in the directory `trees`, newest first."""
    names = (path.name for path in trees.glob("*") if path.is_dir())
    found = filter(None, (FailedBuild.open(Workspace(cache_dir, name, trees)) for name in names))
    return sorted(found, key=lambda build: build.record.created, reverse=True)


@contextmanager
def kept_on_failure(workspace: Workspace, plan: Plan, source: ChosenSource) -> Iterator[None]:
    """Keep the workspace for `hipbuild shell` if the build inside this context fails.

    The build will overwrite the workspace, so first save any edits that the user has made to an
    earlier failure. If the build succeeds, mark earlier failures of the recipe as superseded.
    """
    _save_edits(workspace)
    try:
        yield
    except (BuildError, CheckError):
        with suppress(OSError):  # The build's own error matters more than a full disk.
            _record_failure(workspace, plan, source.project_in(workspace / "source"))
            arch = ",".join(map(str, plan.targets))
            events.hint(f"to debug the build: hipbuild shell {plan.recipe.name} --arch {arch}")
        raise
    targets = set(map(str, plan.targets))
    for earlier in failed_builds(workspace.cache_dir, workspace.trees):
        if earlier.is_of(plan.recipe_path) and targets.issuperset(earlier.record.targets):
            with suppress(OSError):
                (earlier.workspace / _SUPERSEDED).touch()


def _record_failure(workspace: Workspace, plan: Plan, project: Path) -> None:
    (workspace / PRIVATE).mkdir(mode=0o700)
    # They are large, and are links to entries of the cache, whose times other builds update.
    files.remove(workspace / "launcher/headers")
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
    # Environment variables may not be valid UTF-8, which msgspec's JSON encoder requires.
    files.write_atomically(workspace / _RECORD, json.dumps(msgspec.to_builtins(record)).encode())


def _save_edits(workspace: Workspace) -> None:
    # Copy instead of moving, so that an error here leaves the edited tree intact.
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
        events.warn(f"rebuilding from scratch; your edits to the failed build are saved in {patch}")
    for name in edits.not_in_patch:
        _save_file(workspace / name, saved, name)
    if edits.not_in_patch:
        events.warn(
            f"changes to {format_list(edits.not_in_patch)} are not in the patch; see {saved}"
        )


def _save_file(path: Path, saved: Path, name: str) -> None:
    if path.is_dir() and path.name == ".git":
        shutil.copytree(path, saved / name, symlinks=True)
    elif _still_exists(path, name):
        (saved / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy2(path, saved / name, follow_symlinks=False)
    else:
        with (saved / "deleted.txt").open("ab") as deleted:
            deleted.write(os.fsencode(f"{name}\n"))


def _still_exists(path: Path, name: str) -> bool:
    # If a parent directory has become a symlink, the path now leads to a different file.
    parents = path.parents[: name.count("/")]
    return (path.is_symlink() or path.is_file()) and not any(map(Path.is_symlink, parents))
