"""`index push`: copy builds and results to another wheelhouse. `merge.py` decides what changes."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from hipbuild.base import events
from hipbuild.base.errors import CheckError, HipbuildError, InputError, as_hipbuild_error
from hipbuild.base.paths import absolute
from hipbuild.wheelhouse.index import command_on, warn_unless_current
from hipbuild.wheelhouse.merge import merge, offered_places
from hipbuild.wheelhouse.migrate import migrated
from hipbuild.wheelhouse.project import Project
from hipbuild.wheelhouse.results import Run, Verification, results_of, runs_to_push
from hipbuild.wheelhouse.status import StoredBuild, unpruned
from hipbuild.wheelhouse.store import WheelhouseFolder
from hipbuild.wheelhouse.transaction import Change, read_project, transact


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
        files = sorted(shared.union(file for file, _ in offered) - clashing)
        runs = {file: self._runs_of(name, file) for file in files}
        checks = {file: results_of([*old, *new]) for file, (old, new) in runs.items()}
        planned = merge(ours, theirs, checks, unavailable)
        for build in unpruned(planned.builds.values()):
            is_there = build.file in theirs.builds and not theirs.builds[build.file].listing.pruned
            if not (is_there or self._copy(build)):
                unavailable.add(build.file)

        def change(project: Project) -> Project:
            # The results are read again, since a check may have ended in the target meanwhile.
            for file in project.builds.keys() & files:
                old, new = self._runs_of(name, file)
                checks[file] = results_of([*old, *new])
            return merge(ours, project, checks, unavailable)

        for file, (_, new) in runs.items():
            if not self.dry_run and (manifest := self.target.manifest_of(file)):
                for run in new:
                    self.target.add_verification(manifest, run)
        update = transact(self.target, name, change, dry_run=self.dry_run)
        self.changes += update.changes
        listed = [(file, index) for file, index in offered if file in update.after.builds]
        for file, index in listed:
            if obstacle := update.after.builds[file].listing.obstacle(index):
                events.warn(f"{file} is {obstacle[0]} in {index} of {self.target.root}")
        changed = {(each.file, each.index) for each in update.changes}
        warn_unless_current(self.target, update.after, filter(changed.__contains__, listed))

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
