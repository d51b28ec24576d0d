"""List stored files in their indexes: first held, then released. Withdraw those that fail."""

import os
import secrets
import shlex
from collections.abc import Iterable, Sequence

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
    file, own = manifest.file, Project().with_build(house.build(manifest.name, manifest.file))

    def change(project: Project) -> Project:
        return _listed(house, project, manifest, indexes)

    if change(own) != own:  # Otherwise the rest of the project need not be read.
        own = transact(house, manifest.name, change, only=[file]).after
    return own.builds[file].listing.withdrawn


def _listed(
    house: WheelhouseFolder, project: Project, manifest: Manifest, indexes: Sequence[str]
) -> Project:
    if manifest.file not in project.builds:
        house.published(manifest.file)  # Raises the error for a file that is gone.
    project = rules.hold(project, manifest.file, indexes, rules.STILL_RUNNING)
    return rules.apply_checks(project, manifest.file, house.checks_of(manifest))


def release(house: WheelhouseFolder, name: str, attempt: rules.Attempt) -> Project:
    """Release or hold the builds that a run has made for one release, and return their project."""
    places, request = [each.place for each in attempt.submissions], new_id()

    def change(project: Project) -> Project:
        return rules.submit(project, attempt, request)

    project = transact(house, name, change, only=[file for file, _ in places]).after
    warn_unless_current(house, project, places)
    return project


def offer_all(house: WheelhouseFolder, placed: Sequence[tuple[Manifest, Sequence[str]]]) -> None:
    """Offer files of one project in their indexes, in this order."""
    places = [(manifest.file, index) for manifest, indexes in placed for index in indexes]
    request = new_id()

    def change(project: Project) -> Project:
        for manifest, indexes in placed:
            project = _listed(house, project, manifest, indexes)
            for index in indexes:
                alone = rules.Submission(file=manifest.file, index=index)
                project = rules.submit(project, rules.Attempt(submissions=[alone]), request)
        return project

    update = transact(house, placed[0][0].name, change, only={file for file, _ in places})
    warn_unless_current(house, update.after, places)


def apply_results(house: WheelhouseFolder, manifest: Manifest) -> dict[str, str]:
    """Withdraw a file, or restore it, after a run of its checks. Return where it is withdrawn."""
    file = manifest.file

    def change(project: Project) -> Project:
        project = _listed(house, project, manifest, [])
        return rules.hold_if_failed(project, file, house.runs_of(manifest)[-1].checks)

    return transact(house, manifest.name, change, only=[file]).after.builds[file].listing.withdrawn


def warn_unless_current(house: WheelhouseFolder, project: Project, places: Iterable[Place]) -> None:
    """Warn about each file that is recalled, or that stays behind another, with the way out."""
    warnings = []
    for file, index in places:
        build = project.builds[file]
        listing = build.listing
        if listing.yanked:
            warnings.append(
                f"this build is yanked: {listing.yanked}. {how_to_unyank(house, build)}"
            )
        elif older := listing.rolled_back.get(index):
            promote = command_on(house, "promote", f"{build.name}=={build.release}")
            warnings.append(f"this build was rolled back to {older}. To offer it again: {promote}")
        elif not listing.obstacle(index) and (why := rules.why_not_current(project, file, index)):
            warnings.append(
                f"this build is not the current one in {index}, because {why}. An exact pin or "
                f"its path installs it; to make it current: {command_on(house, 'promote', file)}"
            )
    for text in dict.fromkeys(warnings):
        events.warn(text)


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
