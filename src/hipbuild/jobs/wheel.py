"""One wheel's way: look it up, else build, package and read it back, then publish it."""

import secrets
from dataclasses import dataclass, replace

from hipbuild import events, files
from hipbuild.builder import Pinned, Plan, Resolver, Workspace, build_wheel, package_wheel
from hipbuild.config import Settings
from hipbuild.jobs.history import History
from hipbuild.jobs.read_back import read_back
from hipbuild.jobs.report import Artifact, Planned
from hipbuild.wheelhouse import Manifest, Wheelhouse, offer


@dataclass(frozen=True)
class WheelJob:
    plan: Plan
    house: Wheelhouse
    settings: Settings
    update: bool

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

    def run(self) -> Artifact:
        history = History(self.plan, self.house)
        requirements = self._requirements(history)
        if known := history.published(requirements):
            return self._artifact(known, cached=True)
        workspace = Workspace(self.settings.cache_dir, self.plan.slug)
        with files.locked(workspace.lock_file, f"the build {workspace.name}") as held:
            if not held:
                workspace = replace(workspace, name=f"{workspace.name}-{secrets.token_hex(4)}")
            # Read again: whoever held the lock may have built just this.
            history = History(self.plan, self.house)
            requirements = requirements or self._requirements(history)
            if known := history.published(requirements):
                return self._artifact(known, cached=True)
            if change := history.what_changed():
                events.note(f"changed since the nearest published build: {change}")
            manifest = self._build(workspace, requirements)
            files.remove(workspace.root)
            return self._artifact(manifest, cached=False)

    def _resolver(self, earlier: Pinned | None = None) -> Resolver:
        return Resolver(self.settings, self.plan.interpreter, self.update, earlier)

    def _requirements(self, history: History) -> Pinned | None:
        earlier = history.requirements()
        return self._resolver().pin(earlier.asked) if earlier and self.update else earlier

    def _build(self, workspace: Workspace, earlier: Pinned | None) -> Manifest:
        plan = self.plan
        self.house.check_writable()
        built, pinned = build_wheel(plan, workspace, self._resolver(earlier), self.settings)
        wheel = package_wheel(built, plan, plan.label(plan.key(pinned.pins)), workspace.root)
        manifest = read_back(wheel, plan, pinned, workspace)
        stored = self.house.add_file(wheel.path, wheel.name)
        if files.sha256_of(stored) != manifest.sha256:  # Another builder came first.
            manifest = read_back(replace(wheel, path=stored), plan, pinned, workspace)
        return self.house.add_manifest(manifest)

    def _artifact(self, manifest: Manifest, *, cached: bool) -> Artifact:
        if cached:
            self.house.check_intact(manifest)
        return Artifact(
            recipe=self.plan.recipe.name,
            name=manifest.name,
            version=manifest.version,
            path=self.house.path_of(manifest),
            sha256=manifest.sha256,
            size=manifest.size,
            targets=tuple(map(str, self.plan.targets)),
            cached=cached,
            checks=manifest.checks,
            indexes=tuple(offer(self.house, manifest, self.plan.targets)),
        )
