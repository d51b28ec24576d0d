"""Publish stored files to their indexes, and withdraw the files that fail a check.

A file is first listed as held, which installers treat as yanked. It is released to installers once
the other builds of the same version have passed.
"""

import os
import secrets
import shlex
from collections.abc import Sequence
from functools import partial

from hipbuild.base import events
from hipbuild.base.errors import CheckError
from hipbuild.wheelhouse import rules
from hipbuild.wheelhouse.manifest import Manifest
from hipbuild.wheelhouse.project import Place, Project
from hipbuild.wheelhouse.status import StoredBuild
from hipbuild.wheelhouse.store import LocalWheelhouse
from hipbuild.wheelhouse.transaction import transact


def new_id() -> str:
    """Return a random ID for a yank, a rollback, or a request to publish or promote a file."""
    return secrets.token_hex(6)


def hold(wheelhouse: LocalWheelhouse, manifest: Manifest, indexes: Sequence[str]) -> dict[str, str]:
    """List a stored file in `indexes` as held, so that installers skip it until it is released.

    Return a map of index name to reason, for each index that a failed check withdraws the file
    from.
    """
    file = manifest.file
    project = Project({file: wheelhouse.build(file)})
    change = partial(_hold_and_apply_checks, wheelhouse=wheelhouse, file=file, indexes=indexes)
    if change(project) != project:  # Otherwise the rest of the project need not be read.
        project = transact(wheelhouse, manifest.name, change, only=[file]).after
    return project.builds[file].listing.withdrawn


def _hold_and_apply_checks(
    project: Project, wheelhouse: LocalWheelhouse, file: str, indexes: Sequence[str]
) -> Project:
    checks = wheelhouse.checks_of(wheelhouse.published(file))
    project = rules.hold(project, file, indexes, rules.STILL_RUNNING)
    return rules.apply_checks(project, file, checks)


def release(wheelhouse: LocalWheelhouse, name: str, attempt: rules.Attempt) -> Project:
    """Release one run's builds of package `name` to installers, and return the updated project.

    The builds stay held if the run failed or their build matrix is incomplete (see `rules.submit`).
    """
    places = [(item.file, item.index) for item in attempt.submissions]
    change = partial(rules.submit, attempt=attempt, request=new_id())
    project = transact(wheelhouse, name, change, only=[file for file, _ in places]).after
    for file, index in places:
        listing = project.builds[file].listing
        # The run itself reports a build that is held or withdrawn.
        if listing.yanked or index not in (*listing.held, *listing.withdrawn):
            warn_unless_current(wheelhouse, project, file, index)
    return project


def offer_all(wheelhouse: LocalWheelhouse, name: str, places: Sequence[Place]) -> None:
    """Publish and release each (file name, index name) pair of package `name`, in order.

    Each file is released independently of the others.
    """
    request = new_id()

    def change(project: Project) -> Project:
        for file, index in places:
            attempt = rules.Attempt(submissions=[rules.Submission(file=file, index=index)])
            project = rules.submit(
                _hold_and_apply_checks(project, wheelhouse, file, [index]), attempt, request
            )
        return project

    update = transact(wheelhouse, name, change, only={file for file, _ in places})
    for file, index in places:
        warn_unless_current(wheelhouse, update.after, file, index)


def apply_results(wheelhouse: LocalWheelhouse, manifest: Manifest) -> dict[str, str]:
    """Withdraw a file from its indexes, or restore it, according to its stored check results.

    Return a map of index name to reason, for each index that the file is now withdrawn from.
    """
    file = manifest.file

    def change(project: Project) -> Project:
        project = _hold_and_apply_checks(project, wheelhouse, file, [])
        return rules.hold_if_failed(project, file, wheelhouse.runs_of(manifest)[-1].checks)

    return (
        transact(wheelhouse, manifest.name, change, only=[file])
        .after.builds[file]
        .listing.withdrawn
    )


def warn_unless_current(
    wheelhouse: LocalWheelhouse, project: Project, file: str, index: str
) -> None:
    """Warn if installers will skip `file` in `index`, with a command to fix that if one exists."""
    build = project.builds[file]
    if obstacle := build.listing.obstacle(index):
        state, reason = obstacle
        promote = command_on(wheelhouse, "promote", f"{build.name}=={build.release}")
        fixes = {"yanked": f". {how_to_unyank(wheelhouse, build)}", "withdrawn": ""}
        fix = fixes.get(state, f". To release it now: {promote}")
        events.warn(f"{file} is {state} in {index} of {wheelhouse}: {reason}{fix}")
    elif why := rules.why_not_current(project, file, index):
        events.warn(
            f"this build is not current in {index}, because {why}. Install it by exact version "
            f"or path, or make it current with: {command_on(wheelhouse, 'promote', file)}"
        )


def how_to_unyank(wheelhouse: LocalWheelhouse, build: StoredBuild) -> str:
    """Return a sentence with the command that undoes the yank of a build."""
    argument = f"{build.name}=={build.release}" if build.listing.yanked_with_release else build.file
    return f"To undo the yank: {command_on(wheelhouse, 'yank', '--undo', argument)}"


def command_on(wheelhouse: LocalWheelhouse, *arguments: str) -> str:
    """Return a shell-quoted `hipbuild index` command for this wheelhouse."""
    location = os.path.relpath(wheelhouse.root)
    return shlex.join(["hipbuild", "index", *arguments, "--wheelhouse", location])


def withdrawn_error(
    wheelhouse: LocalWheelhouse, manifest: Manifest, reasons: dict[str, str]
) -> CheckError:
    """Return the error for a file that a failed check withdrew. `reasons` is keyed by index."""
    return CheckError(
        "withdrawn",
        f"{manifest.file} is withdrawn from {', '.join(reasons)}",
        detail="\n".join(dict.fromkeys(reasons.values())),
        hint="fix the source or the recipe. The file stays withdrawn until that check passes: "
        f"hipbuild verify {shlex.quote(str(wheelhouse.path_of(manifest)))}",
    )
