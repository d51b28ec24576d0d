"""`hipbuild index yank` and `index promote`: change which builds installers select."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from hipbuild.base import events
from hipbuild.base.errors import InputError, suggest
from hipbuild.base.redaction import without_credentials
from hipbuild.base.wording import format_list
from hipbuild.wheelhouse import rules
from hipbuild.wheelhouse.index import command_on, how_to_unyank, new_id, withdrawn_error
from hipbuild.wheelhouse.project import ALL, Project, Recall, identities_of
from hipbuild.wheelhouse.reader import projects_named
from hipbuild.wheelhouse.status import StoredBuild, precedence, target_of, unpruned
from hipbuild.wheelhouse.store import LocalWheelhouse
from hipbuild.wheelhouse.transaction import Change, Update, transact

_Place = tuple[StoredBuild, str]
"""A (build, index name) pair."""


@dataclass(frozen=True)
class Selection:
    """A parsed argument of `index yank` or `index promote`: a file name or NAME==VERSION."""

    project: str
    text: str
    version: Version | None = None

    @property
    def is_release(self) -> bool:
        """Whether the argument is a public version, such as 1.0, and so selects all its builds."""
        return bool(self.version and not self.version.local)

    def builds_in(self, project: Project) -> list[StoredBuild]:
        """Return the selected builds, oldest first. Raise an error if there are none."""
        builds = sorted(project.builds.values(), key=lambda build: build.arrival)
        versions = {b.file: Version(b.release if self.is_release else b.version) for b in builds}
        found = [b for b in builds if b.file == self.text or versions[b.file] == self.version]
        if not found:
            hint = f"choose from {format_list(sorted(set(versions.values()), reverse=True))}"
            raise InputError(
                "unknown-artifact", f"{self.text} was not found in the wheelhouse", hint=hint
            )
        return found


@dataclass(frozen=True)
class Decision:
    """The result of a yank or a promotion: the selected builds and the state changes."""

    builds: list[StoredBuild]
    changes: list[Change]
    undo: str | None
    """The command that reverts the changes, or None if nothing changed."""


def select(wheelhouse: LocalWheelhouse, argument: str) -> Selection:
    """Parse the argument of `index yank` or `index promote`: a file or NAME==VERSION."""
    text = Path(argument).name
    name, is_pin, version = (part.strip() for part in text.partition("=="))
    if is_pin:
        (project,) = projects_named(wheelhouse, [name])
        try:
            return Selection(project, text, Version(version))
        except InvalidVersion as error:
            hint = suggest(version, {build.release for build in wheelhouse.builds(project)})
            raise InputError("bad-usage", f"{text} is not an exact version", hint=hint) from error
    if canonicalize_name(name) in wheelhouse.projects():
        hint = f"specify {name}==VERSION; `hipbuild index list {name}` shows the versions"
        raise InputError("unknown-artifact", f"{name} is not a release or a file", hint=hint)
    return Selection((wheelhouse.manifest_of(name) or wheelhouse.published(name)).name, name)


def yank(
    wheelhouse: LocalWheelhouse, argument: str, reason: str | None, *, dry_run: bool
) -> Decision:
    """Yank the file or version that `argument` names. If `reason` is None, undo the yank."""
    selection = select(wheelhouse, argument)
    recall_id = new_id()
    if reason:
        printable = reason.encode(errors="replace").decode()  # Arguments may contain any bytes.
        reason = without_credentials(" ".join(printable.split()))

    def change(project: Project) -> Project:
        if reason:
            return yanked(project, selection, reason, recall_id)
        return unyanked(project, selection)

    update = transact(wheelhouse, selection.project, change, dry_run=dry_run)
    builds = selection.builds_in(update.before)
    after = update.after.builds
    has_changed = any(build.listing.yanked != after[build.file].listing.yanked for build in builds)
    undo = command_on(wheelhouse, "yank", *(["--undo"] if reason else []), selection.text)
    return Decision(builds, update.changes, undo if has_changed else None)


def yanked(project: Project, selection: Selection, reason: str, recall_id: str) -> Project:
    """Return a copy of `project` that records a yank of the selected builds."""
    builds = selection.builds_in(project)
    covers = identities_of(builds) if selection.is_release else _names_of(selection, builds)
    recalls = (
        Recall(
            id=f"{recall_id}-{release}",
            kind="yank",
            release=release,
            covers=covers,
            reason=reason,
            is_release=selection.is_release,
        )
        for release in sorted({build.release for build in builds})  # 1.0 and 1.0.0 are equal.
    )
    return project.with_recalls([*project.recalls, *recalls])


def unyanked(project: Project, selection: Selection) -> Project:
    """Return a copy of `project` in which the yanks of the selected builds are undone.

    A file that was yanked individually stays yanked when the yank of its whole version is undone.
    """
    builds = selection.builds_in(project)
    yanks = [r for r in project.recalls if r.kind == "yank" and any(map(r.applies_to, builds))]
    if selection.is_release:
        yanks = [recall for recall in yanks if recall.is_release] or yanks
    names = [ALL] if selection.is_release else _names_of(selection, builds)
    return project.with_recalls(r.with_lifted(names) if r in yanks else r for r in project.recalls)


def _names_of(selection: Selection, builds: Sequence[StoredBuild]) -> tuple[str, ...]:
    return tuple(sorted({build.version if selection.version else build.file for build in builds}))


def promote(wheelhouse: LocalWheelhouse, argument: str, *, dry_run: bool) -> Decision:
    """Make installers select the file or version that `argument` names. Roll back newer ones."""
    selection = select(wheelhouse, argument)
    request = new_id()

    def change(project: Project) -> Project:
        builds = selection.builds_in(project)
        if not _usable_places(builds):
            raise _unusable_error(wheelhouse, builds)
        return promoted(project, selection, request)

    update = transact(wheelhouse, selection.project, change, dry_run=dry_run)
    builds = selection.builds_in(update.before)
    _warn_about_missing_builds(update, _usable_places(builds))
    undo = _undo_of_promotion(wheelhouse, selection, update) if update.changes else None
    return Decision(builds, update.changes, undo)


def promoted(project: Project, selection: Selection, request: str) -> Project:
    """Return a copy of `project` in which installers select the builds in `selection`.

    Newer versions are rolled back for the same GPU targets. `request` is a new random ID.
    """
    chosen = _usable_places(selection.builds_in(project))
    newer = _newer_than(chosen[0][0], project)
    if selection.is_release:
        chosen = _select_for_release(chosen, has_newer=any(b.listing.offers(i) for b, i in newer))
    project = rules.apply_recalls(_without_rollbacks(project, chosen))
    for build, index in chosen:
        if index in build.listing.held:
            project = rules.go_live(project, build.file, index)
    # Among rivals, the last build to be promoted wins, so sort the best build last.
    ranked = [(project.builds[build.file], index) for build, index in chosen]
    ranked.sort(
        key=lambda place: (place[0].listing.offers(place[1]), place[0].listing.indexes[place[1]])
    )
    for build, index in {(build.slot, index): (build, index) for build, index in ranked}.values():
        project = rules.promote_file(project, build.file, index)
        project = rules.note_request(project, build.file, index, request)
    targets = {index.partition("/")[2] for _, index in chosen}
    return _with_rollbacks(project, newer, targets, chosen[0][0].release, request)


def _usable_places(builds: Sequence[StoredBuild]) -> list[_Place]:
    usable = (build for build in unpruned(builds) if not build.listing.yanked)
    return [(b, i) for b in usable for i in b.listing.indexes if i not in b.listing.withdrawn]


def _newer_than(chosen: StoredBuild, project: Project) -> list[_Place]:
    """Return (build, index name) pairs for the released builds of versions above `chosen`'s.

    Pruned builds are included, since a wheelhouse that they were pushed to may still serve them.
    """
    newer = (b for b in project.builds.values() if precedence(b) > precedence(chosen))
    return [
        (build, index)
        for build in newer
        for index in build.listing.indexes
        if not (build.listing.yanked or index in (*build.listing.withdrawn, *build.listing.held))
    ]


def _select_for_release(places: Sequence[_Place], *, has_newer: bool) -> list[_Place]:
    """Choose which builds to promote, out of all the builds of one public version.

    A build with non-default options or source that installers skip is chosen only if the version
    has no other builds. When switching from another version (`has_newer`, or undoing a rollback),
    held builds are left out if any build was released. Otherwise a held build is left out only if a
    later build has been released, which marks it as a failed attempt.
    """
    candidates = [place for place in places if not _is_unused_variant(*place)] or list(places)
    in_use = [(build, index) for build, index in candidates if index not in build.listing.held]
    was_rolled_back = any(index in build.listing.rolled_back for build, index in in_use)
    if in_use and (has_newer or was_rolled_back):
        return in_use
    latest = max((build.arrival for build, _ in in_use), default=(0, ""))
    return [
        (b, index) for b, index in candidates if index not in b.listing.held or b.arrival > latest
    ]


def _is_unused_variant(build: StoredBuild, index: str) -> bool:
    is_unused = build.listing.entry(index).set_aside or index in build.listing.held
    return is_unused and rules.is_variant(build)


def _without_rollbacks(project: Project, chosen: Sequence[_Place]) -> Project:
    """Undo the rollback of the `chosen` builds, and of older versions rolled back with them."""
    undone = {
        (recall.target, recall.reason)
        for recall in project.recalls
        for build, index in chosen
        if index.endswith(f"/{recall.target}") and recall.applies_to(build)
    }
    chosen_precedence = precedence(chosen[0][0])
    older = {
        build.release for build in project.builds.values() if precedence(build) <= chosen_precedence
    }
    return project.with_recalls(
        r.with_lifted([ALL]) if (r.target, r.reason) in undone and r.release in older else r
        for r in project.recalls
    )


def _with_rollbacks(
    project: Project, newer: Sequence[_Place], targets: set[str], older: str, request: str
) -> Project:
    """Record a rollback to version `older` for each of the `newer` builds for these GPU targets.

    A build that was already rolled back in this wheelhouse, rather than by a push, is skipped.
    """
    local_recalls = [recall for recall in project.recalls if not recall.is_pushed]
    groups: dict[tuple[str, str], list[StoredBuild]] = {}
    for build, index in newer:
        target = index.partition("/")[2]
        is_done = any(
            recall.target == target and recall.applies_to(build) for recall in local_recalls
        )
        if target in targets and not is_done:
            groups.setdefault((build.release, target), []).append(build)
    rollbacks = (
        Recall(
            id=f"{request}-{release}-{target}",
            kind="rollback",
            release=release,
            covers=identities_of(builds),
            reason=older,
            target=target,
            is_release=True,
        )
        for (release, target), builds in groups.items()
    )
    return project.with_recalls([*project.recalls, *rollbacks])


def _unusable_error(wheelhouse: LocalWheelhouse, builds: Sequence[StoredBuild]) -> Exception:
    build = min(builds, key=lambda build: (bool(build.listing.pruned), bool(build.listing.yanked)))
    manifest = wheelhouse.published(build.file)  # Raises the error for a file that has been pruned.
    if build.listing.yanked:
        message = f"{build.file} is yanked: {build.listing.yanked}"
        return InputError("yanked", message, hint=how_to_unyank(wheelhouse, build))
    if build.listing.withdrawn:
        return withdrawn_error(wheelhouse, manifest, build.listing.withdrawn)
    return InputError("unknown-artifact", f"no index lists {build.file}", hint="build it again")


def _warn_about_missing_builds(update: Update, chosen: Sequence[_Place]) -> None:
    """Warn about GPU targets and wheel tags that a newer version has and `chosen` does not."""
    first = chosen[0][0]
    newer = _newer_than(first, update.after)
    live = [(b, i) for b, i in newer if update.before.builds[b.file].listing.offers(i)]
    still_newer = {target_of(index) for build, index in live if build.listing.offers(index)}
    missing_tags = {build.tag for build, index in live if index in build.listing.rolled_back}
    missing_tags -= {build.tag for build, _ in chosen}
    missing = f"{first.name} {first.release} has no build for"
    if still_newer:
        events.warn(
            f"{missing} {format_list(sorted(still_newer))}, where a newer release stays current"
        )
    if missing_tags:
        events.warn(f"{missing} {format_list(sorted(missing_tags))}; build it")


def _undo_of_promotion(wheelhouse: LocalWheelhouse, selection: Selection, update: Update) -> str:
    former = [
        update.after.builds[change.file] for change in update.changes if change.before == "current"
    ]
    if not former:
        return command_on(wheelhouse, "yank", selection.text)
    promoted_precedence = precedence(selection.builds_in(update.after)[0])
    names = dict.fromkeys(
        build.file if precedence(build) == promoted_precedence else f"{build.name}=={build.release}"
        for build in sorted(former, key=precedence)
    )
    return " && ".join(command_on(wheelhouse, "promote", name) for name in names)
