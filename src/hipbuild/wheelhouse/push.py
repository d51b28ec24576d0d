"""`index push`: copy builds and results to another wheelhouse. `merge.py` decides what changes."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path

from hipbuild.base import events
from hipbuild.base.errors import CheckError, HipbuildError, InputError, as_hipbuild_error
from hipbuild.base.paths import absolute
from hipbuild.wheelhouse.index import command_on, warn_unless_current
from hipbuild.wheelhouse.merge import merge, offered_places
from hipbuild.wheelhouse.migrate import migrated
from hipbuild.wheelhouse.project import Place, Project
from hipbuild.wheelhouse.results import Run, Verification, results_of, runs_to_push
from hipbuild.wheelhouse.status import StoredBuild, unpruned
from hipbuild.wheelhouse.store import WheelhouseFolder
from hipbuild.wheelhouse.transaction import Change, Update, read_project, transact


@dataclass
class Push:
    """A push from one wheelhouse to another, with what it has done or would do."""

    source: WheelhouseFolder
    target: WheelhouseFolder
    dry_run: bool = False
    copied: list[StoredBuild] = field(default_factory=list)
    changes: list[Change] = field(default_factory=list)
    errors: list[HipbuildError] = field(default_factory=list)

    def run(self, projects: Sequence[str]) -> None:
        """Bring the target up to date with these projects. One failure stops no other."""
        if self.target.root.resolve() == self.source.root.resolve():
            message = f"{self.target.root} is the wheelhouse to push from"
            hint = "specify another directory, or another --wheelhouse"
            raise InputError("bad-usage", message, hint=hint)
        self.target.check_writable()
        with events.task("copying") as advance:
            for done, name in enumerate(projects):
                advance(done, len(projects))
                try:
                    self._push_project(name)
                except (HipbuildError, OSError) as error:
                    self.errors.append(as_hipbuild_error(error))

    def _push_project(self, name: str) -> None:
        ours = migrated(read_project(self.source, name))
        theirs = migrated(read_project(self.target, name))
        offered = offered_places(ours)
        shared = ours.builds.keys() & theirs.builds.keys()
        clashing = {
            file for file in shared if ours.builds[file].sha256 != theirs.builds[file].sha256
        }
        unavailable = clashing.intersection(file for file, _ in offered)
        self.errors += map(self._name_clash, sorted(unavailable))
        common = shared.union(file for file, _ in offered) - clashing
        checked = [file for file in sorted(common) if self._has_results(ours, theirs, file)]

        def change(project: Project) -> Project:
            checks = {file: results_of([*chain(*self._runs_of(name, file))]) for file in checked}
            return merge(ours, project, checks, unavailable)

        present = {build.file for build in unpruned(theirs.builds.values())}
        for build in unpruned(change(theirs).builds.values()):
            if not (build.file in present or self._copy(build)):
                unavailable.add(build.file)
        for file in checked:
            if not self.dry_run and (manifest := self.target.manifest_of(file)):
                for run in self._runs_of(name, file)[1]:
                    self.target.add_verification(manifest, run)
        update = transact(self.target, name, change, dry_run=self.dry_run)
        self.changes += update.changes
        self._warn(update, [place for place in offered if place[0] in update.after.builds])

    def _warn(self, update: Update, offered: Sequence[Place]) -> None:
        """Warn about the builds that the source offers, and the target does not."""
        for file, index in offered:
            build = update.after.builds[file]
            if not (obstacle := build.listing.obstacle(index)):
                continue
            state, reason = obstacle
            text = f"{file} is {state} in {index} of {self.target.root}: {reason}"
            if state in ("held", "rolled-back"):
                promote = command_on(self.target, "promote", f"{build.name}=={build.release}")
                text += f". To release it now: {promote}"
            events.warn(text)
        stayed_behind = {
            (each.file, each.index) for each in update.changes if each.after == "superseded"
        }
        warn_unless_current(self.target, update.after, sorted(stayed_behind & {*offered}))

    def _has_results(self, ours: Project, theirs: Project, file: str) -> bool:
        builds = filter(None, (ours.builds.get(file), theirs.builds.get(file)))
        is_withdrawn = any(build.listing.withdrawn for build in builds)
        return is_withdrawn or any(house.result_files(file) for house in (self.source, self.target))

    def _runs_of(self, name: str, file: str) -> tuple[list[Run], list[Verification]]:
        """Return the runs of a file's checks in the target, and those that the push adds."""
        ours, theirs = self.source.manifest(name, file), self.target.manifest_of(file)
        old = self.target.runs_of(theirs or ours)
        is_withdrawn = bool(self.target.listing_of(file).withdrawn)
        return old, runs_to_push(self.source.runs_of(ours), old, is_withdrawn=is_withdrawn)

    def _copy(self, build: StoredBuild) -> bool:
        """Copy a file and its manifest, which needs no lock. Return whether that worked."""
        try:
            if not self.dry_run:
                manifest = self.source.manifest(build.name, build.file)
                self.source.check_intact(manifest)
                copy = self.target.add_file(self.source.path_of(manifest), build.name)
                self.target.check_intact(manifest, copy)
                self.target.add_manifest(manifest)
        except (HipbuildError, OSError) as error:
            self.errors.append(as_hipbuild_error(error))
            return False
        self.copied.append(build)
        return True

    def _name_clash(self, file: str) -> CheckError:
        return CheckError(
            "name-taken",
            f"{self.target.root} has different bytes under the name {file}, and keeps them",
            hint="make the build reproducible, and build it again. Or to push the rest without it: "
            + command_on(self.source, "yank", file),
        )


def open_target(text: str) -> WheelhouseFolder:
    """Open the directory to push to. Reject a URL, which would become a directory's name."""
    if not text or re.match(r"[^/]+:", text):
        hint = "specify a directory on this machine, or one that is mounted here"
        message = f"cannot push to {text!r}: it is not a directory"
        raise InputError("bad-wheelhouse", message, hint=hint)
    return WheelhouseFolder.open(absolute(text, Path.cwd()))
