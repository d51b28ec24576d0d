"""One artifact's way: look it up, else have it built; then offer it in its indexes."""

import secrets
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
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
from hipbuild.builder.pinned import is_whole
from hipbuild.config import Settings
from hipbuild.errors import HipbuildError, MissingError
from hipbuild.jobs.build_checks import BuildChecks
from hipbuild.jobs.history import History
from hipbuild.jobs.job import Fetched, Pins
from hipbuild.jobs.report import Artifact, Planned
from hipbuild.jobs.verdicts import GpuPolicy
from hipbuild.recipe import Recipe
from hipbuild.source import NotStagedError
from hipbuild.wheelhouse import (
    Manifest,
    Wheelhouse,
    index_for,
    offer,
    target_of,
    withdrawn_error,
)


def jobs_for(recipes: Iterable[Recipe], settings: Settings) -> int:
    """Any of them may fill every slot, so the hungriest decides."""
    return settings.jobs or count_jobs(max(recipe.job_memory_gb for recipe in recipes))


@dataclass(frozen=True)
class BuildJob:
    plan: Plan
    house: Wheelhouse
    settings: Settings
    update: bool
    gpu: GpuPolicy | None
    """None for the probe's own build."""
    budget: Budget
    asked_pins: Pins = field(default_factory=Pins)

    @property
    def key(self) -> str:
        return self.plan.request_key

    @property
    def pins(self) -> Pins:
        provider = self.plan.source.provider
        return Pins(source=None if provider.is_on_disk else provider.known_identity())

    def fetch(self) -> Fetched:
        """Also for a build that is published: another machine may have another wheelhouse."""
        from hipbuild.jobs.fetch import fetch_for

        history = History(self.plan, self.house)
        with self._asking_for_source():
            resolver = self._resolver(self._requirements(history))
            requirements = fetch_for(self.plan, resolver, self.budget)
        known = history.published(requirements)
        return Fetched(requirements, self.house.path_of(known) if known else None)

    def published(self) -> Fetched | None:
        """With no network, and so never under --update."""
        history = History(self.plan, self.house)
        requirements = None if self.update else self._requirements(history, may_resolve=False)
        known = history.published(requirements) if requirements else None
        return Fetched(known.build_requirements, self.house.path_of(known)) if known else None

    def describe(self) -> Planned:
        plan = self.plan
        known = self.published() if plan.source.provider.known_identity() else None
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
            published=known.published if known else None,
        )

    def run(self) -> tuple[Artifact, list[HipbuildError]]:
        manifest, cached = self._find_or_build()
        if cached and self.settings.memo.sha256_of(self.house.path_of(manifest)) != manifest.sha256:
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
        return artifact, [*self._checks.errors(checks, manifest.file)]

    @cached_property
    def _checks(self) -> BuildChecks:
        return BuildChecks(self.plan, self.settings, self.gpu)

    def _find_or_build(self) -> tuple[Manifest, bool]:
        history = History(self.plan, self.house)
        requirements = self._requirements(history)
        if known := history.published(requirements):
            return known, True
        name = self.plan.slug + "-probe" * (not self.gpu)
        with ExitStack() as locks:
            key_lock = self.settings.cache_dir / "builds" / f"{name}.key.lock"
            held = locks.enter_context(files.locked(key_lock, f"the build {name}"))
            # Read again: whoever held the lock may have built just this.
            history = History(self.plan, self.house)
            requirements = requirements or self._requirements(history)
            if known := history.published(requirements):
                return known, True
            if self.gpu and (change := history.what_changed()):
                events.note(f"changed since the nearest published build: {change}")
            from hipbuild.jobs.fresh import FreshBuild

            # One Python's failed tree must outlast the build for the next.
            name += f"-{self.plan.interpreter.abi}" * (self.plan.recipe.kind == "wheel")
            workspace = Workspace.of(self.settings, name)
            if not (held and workspace.is_free):
                workspace = replace(workspace, name=f"{name}-{secrets.token_hex(4)}")
            locks.enter_context(files.locked(workspace.lock_file, None))
            fresh = FreshBuild(self.plan, self.house, self.settings, self._checks)
            with self._asking_for_source():
                manifest = fresh.build(workspace, self._resolver(requirements), self.budget)
            workspace.remove()
            return manifest, False

    def _resolver(self, earlier: Pinned | None = None) -> Resolver:
        plan, is_frozen = self.plan, self.asked_pins.is_frozen
        return Resolver(
            self.settings, plan.interpreter, self.update, earlier, plan.index, is_frozen
        )

    @contextmanager
    def _asking_for_source(self) -> Iterator[None]:
        """In a container, whoever stages the source must know the HIP that its patches are for."""
        try:
            yield
        except NotStagedError as request:
            request.hip = str(self.plan.toolchain.candidate.hip) if self.plan.toolchain else None
            raise

    def _requirements(self, history: History, *, may_resolve: bool = True) -> Pinned | None:
        """Return the lock's or an earlier build's, or None if only a build can tell."""
        locked, resolver = self.asked_pins.requirements, self._resolver()
        if not (recorded := locked or history.requirements()):
            return None
        earlier = resolver.restored(recorded, self.plan.recipe.wheel.requires)
        is_outdated = resolver.has_changed_on_disk(earlier) or (self.update and not locked)
        if not is_outdated and (locked or not resolver.came_from_other_indexes(earlier)):
            return earlier
        if not may_resolve or not all(map(is_whole, earlier.asked)):
            return None if self.update else resolver.remembered(earlier.asked)
        try:
            return resolver.pin(earlier.asked)
        except MissingError:
            if is_outdated:
                raise
            return earlier  # The new index is out of reach, and a known build needs no network.
