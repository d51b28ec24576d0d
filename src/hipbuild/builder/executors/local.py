"""Build on this machine."""

from dataclasses import dataclass

from hipbuild.builder.executors.interface import Executor
from hipbuild.builder.job import Job
from hipbuild.builder.lookup import look_up_offline
from hipbuild.builder.plan.spec import Pins
from hipbuild.builder.report import BuildResult, FetchResult, PlannedBuild
from hipbuild.builder.reuse import reuse


@dataclass(frozen=True)
class LocalExecutor(Executor):
    """Runs a build in this process."""

    job: Job

    @property
    def key(self) -> str:
        """A hash of the plan's inputs, used to detect duplicate builds in a run."""
        return self.job.plan.request_key

    @property
    def pins(self) -> Pins:
        """The source's commit or hash, for the lock file. A local source is not pinned."""
        is_local = self.job.source.provider.is_on_disk
        return Pins(source=None if is_local else self.job.plan.source.identity)

    def describe(self) -> PlannedBuild:
        """Describe what would be built, and what would be downloaded for it."""
        job, plan = self.job, self.job.plan
        existing = self.published() if plan.source.identity else None
        options = job.options
        size = 0
        if job.rocm and (options.only_fetch or not existing):
            include_runtime = options.only_fetch or options.is_on_login_node
            size = job.rocm.download_size(plan.recipe.requires.components, runtime=include_runtime)
        return PlannedBuild(
            recipe=plan.recipe.name,
            targets=tuple(map(str, plan.targets)),
            source=str(job.source.provider),
            patches=tuple(patch.path.name for patch in plan.patches),
            toolchain=str(job.toolchain) if job.toolchain else None,
            download_size=size,
            python=plan.machine.python.executable,
            published=existing.published if existing else None,
        )

    def published(self) -> FetchResult | None:
        """Return the stored artifact of this build, if it can be found without the network."""
        manifest = look_up_offline(self.job)
        if not manifest:
            return None
        return FetchResult(manifest.build_requirements, self.job.wheelhouse.path_of(manifest))

    def fetch(self) -> FetchResult:
        """Download the toolchain, the source and the build requirements."""
        from hipbuild.builder.fetch import fetch_one

        return fetch_one(self.job)

    def build(self) -> BuildResult:
        """Build and check the artifact and add it to the wheelhouse, unless it is already there."""
        if result := reuse(self.job):
            return result
        from hipbuild.builder.build import build_one

        return build_one(self.job)
