"""List stored files in their indexes: first held, then released. Withdraw those that fail."""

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
from hipbuild.wheelhouse.store import WheelhouseFolder
from hipbuild.wheelhouse.transaction import transact


def new_id() -> str:
    """Return a random ID for a request or a recall."""
    return secrets.token_hex(6)


def hold(house: WheelhouseFolder, manifest: Manifest, indexes: Sequence[str]) -> dict[str, str]:
    """List a file as held where it is new. Return where a check has withdrawn it, and why."""
    file = manifest.file
    own = Project({file: house.build(file)})
    change = partial(_listed, house=house, file=file, indexes=indexes)
    if change(own) != own:  # Otherwise the rest of the project need not be read.
        own = transact(house, manifest.name, change, only=[file]).after
    return own.builds[file].listing.withdrawn


def _listed(
    project: Project, house: WheelhouseFolder, file: str, indexes: Sequence[str]
) -> Project:
    checks = house.checks_of(house.published(file))
    project = rules.hold(project, file, indexes, rules.STILL_RUNNING)
    return rules.apply_checks(project, file, checks)


def release(house: WheelhouseFolder, name: str, attempt: rules.Attempt) -> Project:
    """Release or hold the builds that a run has made for one release, and return their project."""
    places = [(each.file, each.index) for each in attempt.submissions]
    change = partial(rules.submit, attempt=attempt, request=new_id())
    project = transact(house, name, change, only=[file for file, _ in places]).after
    for file, index in places:
        listing = project.builds[file].listing
        # The run itself reports a build that is held or withdrawn.
        if listing.yanked or index not in (*listing.held, *listing.withdrawn):
            warn_unless_current(house, project, file, index)
    return project


def offer_all(house: WheelhouseFolder, name: str, places: Sequence[Place]) -> None:
    """Offer files of one project in their indexes, in this order."""
    request = new_id()

    def change(project: Project) -> Project:
        for file, index in places:
            alone = rules.Attempt(submissions=[rules.Submission(file=file, index=index)])
            project = rules.submit(_listed(project, house, file, [index]), alone, request)
        return project

    update = transact(house, name, change, only={file for file, _ in places})
    for file, index in places:
        warn_unless_current(house, update.after, file, index)


def apply_results(house: WheelhouseFolder, manifest: Manifest) -> dict[str, str]:
    """Withdraw a file, or restore it, after a run of its checks. Return where it is withdrawn."""
    file = manifest.file

    def change(project: Project) -> Project:
        project = _listed(project, house, file, [])
        return rules.hold_if_failed(project, file, house.runs_of(manifest)[-1].checks)

    return transact(house, manifest.name, change, only=[file]).after.builds[file].listing.withdrawn


def warn_unless_current(house: WheelhouseFolder, project: Project, file: str, index: str) -> None:
    """Warn about a file that is out of use, or that stays behind another, with the fix."""
    build = project.builds[file]
    if obstacle := build.listing.obstacle(index):
        state, reason = obstacle
        promote = command_on(house, "promote", f"{build.name}=={build.release}")
        fixes = {"yanked": f". {how_to_unyank(house, build)}", "withdrawn": ""}
        fix = fixes.get(state, f". To offer it now: {promote}")
        events.warn(f"{file} is {state} in {index} of {house}: {reason}{fix}")
    elif why := rules.why_not_current(project, file, index):
        events.warn(
            f"this build is not the current one in {index}, because {why}. An exact pin or "
            f"its path installs it; to make it current: {command_on(house, 'promote', file)}"
        )


def how_to_unyank(house: WheelhouseFolder, build: StoredBuild) -> str:
    """Return a sentence with the command that undoes the yank of a build."""
    what = f"{build.name}=={build.release}" if build.listing.yanked_with_release else build.file
    return f"To offer it again: {command_on(house, 'yank', '--undo', what)}"


def command_on(house: WheelhouseFolder, *arguments: str) -> str:
    """Return one of the commands of `hipbuild index` for this wheelhouse, quoted for a shell."""
    location = os.path.relpath(house.root)
    return shlex.join(["hipbuild", "index", *arguments, "--wheelhouse", location])


def withdrawn_error(
    house: WheelhouseFolder, manifest: Manifest, reasons: dict[str, str]
) -> CheckError:
    """Return the error for a file that is withdrawn. `reasons` has one for each index."""
    return CheckError(
        "withdrawn",
        f"{manifest.file} is withdrawn from {', '.join(reasons)}",
        detail="\n".join(dict.fromkeys(reasons.values())),
        hint="fix the source or the recipe. It is withdrawn until that check passes: "
        f"hipbuild verify {shlex.quote(str(house.path_of(manifest)))}",
    )
