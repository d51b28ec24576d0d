"""One artifact's way: look it up, else build, package and check it, then publish it."""

import secrets
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property

import msgspec

from hipbuild import events, files
from hipbuild.builder import (
    Budget,
    Packaged,
    Pinned,
    Plan,
    Resolver,
    Workspace,
    build_and_package,
    count_jobs,
    kept_on_failure,
    prepare_build,
)
from hipbuild.config import Settings
from hipbuild.errors import CheckError
from hipbuild.jobs.build_checks import BuildChecks
from hipbuild.jobs.history import History
from hipbuild.jobs.report import Artifact, Planned
from hipbuild.jobs.verdicts import GpuPolicy
from hipbuild.wheelhouse import (
    Manifest,
    Wheelhouse,
    index_for,
    manifest_for,
    offer,
    target_of,
    withdrawn_error,
)


def jobs_for(plans: Iterable[Plan], settings: Settings) -> int:
    """Any of them may fill every slot, so the hungriest decides."""
    needs = (plan.source.recipe.job_memory_gb for plan in plans)
    return settings.jobs or count_jobs(max(needs, default=1))


@dataclass(frozen=True)
class BuildJob:
    plan: Plan
    house: Wheelhouse
    settings: Settings
    update: bool
    gpu: GpuPolicy | None
    """None for the probe's own build."""
    budget: Budget

    def describe(self) -> Planned:
        plan, known = self.plan, None
        if plan.source.provider.known_identity() and not self.update:
            history = History(plan, self.house)
            known = history.published(history.requirements())
        candidate = plan.toolchain.candidate if plan.toolchain and not known else None
        components = plan.recipe.requires.components
        return Planned(
            recipe=plan.recipe.name,
            targets=tuple(map(str, plan.targets)),
            source=str(plan.source.provider),
            patches=tuple(patch.path.name for patch in plan.patches),
            toolchain=str(plan.toolchain) if plan.toolchain else None,
            download_size=candidate.download_size(components) if candidate else 0,
            python=plan.interpreter.executable,
            published=self.house.path_of(known) if known else None,
        )

    def run(self) -> tuple[Artifact, list[CheckError]]:
        """The errors are of checks that a stored artifact failed."""
        manifest, cached = self._find_or_build()
        if cached:
            self.house.check_intact(manifest)
        checks = self._checks.of_known(manifest, self.house) if cached else manifest.checks
        indexes = [index_for(manifest.rocm, target) for target in self.plan.targets]
        artifact = Artifact(
            recipe=self.plan.recipe.name,
            name=manifest.name,
            version=manifest.version,
            path=self.house.path_of(manifest),
            sha256=manifest.sha256,
            size=manifest.size,
            targets=tuple(map(str, self.plan.targets)),
            cached=cached,
            checks=tuple(checks),
            indexes=tuple(offer(self.house, manifest, indexes)),
        )
        everywhere = self.house.listing_of(manifest).withdrawn
        if withdrawn := {
            i: why for i, why in everywhere.items() if target_of(i) in self.plan.targets
        }:
            return artifact, [withdrawn_error(self.house, manifest, withdrawn)]
        return artifact, self._checks.errors(checks, manifest.file)

    @cached_property
    def _checks(self) -> BuildChecks:
        return BuildChecks(self.plan, self.settings, self.gpu)

    def _find_or_build(self) -> tuple[Manifest, bool]:
        history = History(self.plan, self.house)
        requirements = self._requirements(history)
        if known := history.published(requirements):
            return known, True
        workspace = Workspace(self.settings.cache_dir, self.plan.slug + "-probe" * (not self.gpu))
        with files.locked(workspace.lock_file, f"the build {workspace.name}") as held:
            if not held:
                workspace = replace(workspace, name=f"{workspace.name}-{secrets.token_hex(4)}")
            # Read again: whoever held the lock may have built just this.
            history = History(self.plan, self.house)
            requirements = requirements or self._requirements(history)
            if known := history.published(requirements):
                return known, True
            if self.gpu and (change := history.what_changed()):
                events.note(f"changed since the nearest published build: {change}")
            manifest = self._build(workspace, requirements)
            files.remove(workspace.root)
            return manifest, False

    def _resolver(self, earlier: Pinned | None = None) -> Resolver:
        return Resolver(self.settings, self.plan.interpreter, self.update, earlier, self.plan.index)

    def _requirements(self, history: History) -> Pinned | None:
        earlier = history.requirements()
        return self._resolver().pin(earlier.asked) if earlier and self.update else earlier

    def _build(self, workspace: Workspace, earlier: Pinned | None) -> Manifest:
        plan = self.plan
        self.house.check_writable()
        with kept_on_failure(workspace, plan):
            environment = prepare_build(plan, workspace, self.settings, self.budget)
            self._checks.warn_ahead()
            manifest = self._publish(*build_and_package(environment, self._resolver(earlier)))
        if environment.launcher:
            environment.launcher.remove_link()
        return manifest

    def _publish(self, made: Packaged, pinned: Pinned) -> Manifest:
        with self._checks.opened(made.path) as (subject, scratch):
            checks, suite = self._checks.admit(made.path, subject, scratch)
            manifest = manifest_for(made, self.plan, pinned, subject.needs)
            stored = self.house.add_file(made.path, made.name)
            if files.sha256_of(stored) != manifest.sha256:  # Another builder came first.
                return self._publish(replace(made, path=stored), pinned)
            context = None
            try:
                checks += self._checks.try_out(suite, checks)
                context = self._checks.context
            finally:  # Ctrl-C in a runner's queue must not cost the build.
                manifest = msgspec.structs.replace(manifest, checks=tuple(checks), context=context)
                manifest = self.house.add_manifest(manifest)
        return manifest
