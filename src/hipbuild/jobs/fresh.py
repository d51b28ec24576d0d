"""A build that is not known yet: compile, package, check and store it."""

from dataclasses import dataclass, replace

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
    kept_on_failure,
    prepare_build,
)
from hipbuild.builder.baseline import note_source_files
from hipbuild.builder.leaks import refuse_leaks
from hipbuild.config import Settings
from hipbuild.jobs.admission import Admission
from hipbuild.jobs.build_checks import BuildChecks
from hipbuild.wheelhouse import (
    Manifest,
    Wheelhouse,
    manifest_for,
)


@dataclass(frozen=True)
class FreshBuild:
    plan: Plan
    house: Wheelhouse
    settings: Settings
    results: BuildChecks

    def build(self, workspace: Workspace, resolver: Resolver, budget: Budget) -> Manifest:
        self.house.check_writable()
        with kept_on_failure(workspace, self.plan):
            environment = prepare_build(self.plan, workspace, self.settings, budget)
            note_source_files(workspace.root)
            self._admission.warn_ahead()
            made, pinned = build_and_package(environment, resolver)
            refuse_leaks(made.path, self.plan.secrets)
            return self._store(made, pinned, environment.reaches_network)

    @property
    def _admission(self) -> Admission:
        return Admission(self.plan, self.settings, self.results.gpu)

    def _store(self, made: Packaged, pinned: Pinned, had_network: bool) -> Manifest:
        with self._admission.opened(made.path) as (subject, scratch):
            checks, suite = self._admission.admit(made.path, subject, scratch)
            manifest = manifest_for(made, self.plan, pinned, subject.needs)
            stored = self.house.add_file(made.path, made.name)
            if files.sha256_of(stored) != manifest.sha256:  # Another builder came first.
                events.warn(
                    f"another build has stored other bytes as {stored.name}, under the same build "
                    f"key. That file stays, and this one (sha256 {manifest.sha256[:12]}) is "
                    "dropped. The project's build does not repeat, or reads something that is "
                    "not in the key"
                )
                return self._store(replace(made, path=stored), pinned, had_network)
            context = None
            try:
                checks += self._admission.try_out(suite, checks)
                context = self.results.context
            finally:  # Ctrl-C in a runner's queue must not cost the build.
                manifest = msgspec.structs.replace(
                    manifest, checks=tuple(checks), context=context, had_network=had_network
                )
                manifest = self.house.add_manifest(manifest)
        return manifest
