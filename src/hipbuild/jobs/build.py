"""One artifact's way: look it up, else have it built; then offer it in its indexes."""

import secrets
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property

from hipbuild import events, files
from hipbuild.builder import (
    Budget,
    Pinned,
    Plan,
    Resolver,
    Workspace,
    count_jobs,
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
    offer,
    target_of,
    withdrawn_error,
)

_QUICKLY_HASHED = 1 << 20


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
            self._check_intact(manifest)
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

    def _check_intact(self, manifest: Manifest) -> None:
        """A large file is read again only if it has been touched."""
        status, memo = self.house.path_of(manifest).stat(), self.settings.memo
        question = ("intact", manifest.sha256, status.st_ino, status.st_size, status.st_ctime_ns)
        if not memo.get(*question):
            self.house.check_intact(manifest)
            with suppress(OSError):
                if manifest.size > _QUICKLY_HASHED:
                    memo.put(*question, answer="yes")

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
            from hipbuild.jobs.fresh import FreshBuild

            fresh = FreshBuild(self.plan, self.house, self.settings, self._checks)
            manifest = fresh.build(workspace, self._resolver(requirements), self.budget)
            files.remove(workspace.root)
            return manifest, False

    def _resolver(self, earlier: Pinned | None = None) -> Resolver:
        return Resolver(self.settings, self.plan.interpreter, self.update, earlier, self.plan.index)

    def _requirements(self, history: History) -> Pinned | None:
        earlier = history.requirements()
        return self._resolver().pin(earlier.asked) if earlier and self.update else earlier
