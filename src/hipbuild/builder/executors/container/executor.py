"""Build in a container, by sending the job to a second hipbuild process that runs there.

The container mounts the cache, the wheelhouse and a directory with the job file. Sources are
fetched and patched on the host, which has the user's git and credentials.
"""

import os
import shutil
from dataclasses import asdict, dataclass, replace
from pathlib import Path

import msgspec
from packaging.version import Version

from hipbuild.base import events, files, process
from hipbuild.base.errors import BuildError, HipbuildError
from hipbuild.base.network.indexes import find_indexes, index_named
from hipbuild.base.network.urls import local_path
from hipbuild.base.records import digest_of
from hipbuild.base.settings.load import settings_as_table
from hipbuild.base.settings.model import Settings
from hipbuild.builder.executors.container.engines import Image
from hipbuild.builder.executors.container.own_copy import PYTHON, own_copy_for
from hipbuild.builder.executors.interface import Executor
from hipbuild.builder.executors.job_file import Action, JobFile, JobResult
from hipbuild.builder.job import RunOptions
from hipbuild.builder.plan.examine import load_patches, resolved_recipe
from hipbuild.builder.plan.spec import BuildSpec, Pins
from hipbuild.builder.plan.variables import passed_variables
from hipbuild.builder.report import BuildResult, FetchResult, PlannedBuild
from hipbuild.builder.source.chosen import ChosenSource, StagedSourceInfo
from hipbuild.builder.steps.budget import Budget, hold_slots
from hipbuild.recipe.extend import with_absolute_paths
from hipbuild.recipe.lookup import RecipeFile
from hipbuild.recipe.model import Recipe
from hipbuild.recipe.options import without_secrets
from hipbuild.wheelhouse.store import LocalWheelhouse

_START = (
    "import sys; sys.path[:0] = sys.argv[1:3]; del sys.argv[1:3]; "
    "from hipbuild.cli import main; main()"
)
_NETWORK_VARIABLES = ("HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY", "ALL_PROXY", "CCACHE_REMOTE_STORAGE")
_GPU_VARIABLE_SUFFIXES = ("_VISIBLE_DEVICES", "HSA_OVERRIDE_GFX_VERSION")


@dataclass(frozen=True)
class ContainerExecutor(Executor):
    """Runs a build in containers: a new one for each action, such as fetch, build or verify."""

    spec: BuildSpec
    source: ChosenSource
    asked_pins: Pins
    image: Image
    house: LocalWheelhouse
    settings: Settings
    options: RunOptions
    budget: Budget

    @property
    def key(self) -> str:
        """A hash of the image, the source and the build spec, used to detect duplicate builds.

        The plan's hash is not available, since the build is planned inside the container.
        """
        spec = self.spec
        recipe = with_absolute_paths(spec.file.recipe, spec.file.locate)
        options = without_secrets(spec.file.recipe, spec.options)
        named = [recipe, spec.targets, options, spec.rocm, spec.python]
        return digest_of([self.image.identity, self.source.provider.identity(), *named])

    @property
    def pins(self) -> Pins:
        """The source's commit or hash and the image's identifier, for the lock file."""
        return Pins(source=self.source.provider.known_identity(), image=self.image.pin)

    def describe(self) -> PlannedBuild:
        """Describe the build for a dry run. No container starts, so the ROCm version is unknown."""
        return PlannedBuild(
            recipe=self.spec.file.recipe.name,
            targets=tuple(map(str, self.spec.targets)),
            source=str(self.source.provider),
            patches=(),
            toolchain=f"provided by the image {self.spec.image}",
            download_size=0,
            python=Path(self.spec.python or PYTHON),
            published=None,
        )

    def published(self) -> FetchResult | None:
        """Return this build's existing artifact, or None. The lookup runs inside a container."""
        return self._look().fetched

    def fetch(self) -> FetchResult:
        """Download the build requirements, from inside a container."""
        result = self._send("fetch", hip=self._look().hip)
        if not result.fetched:
            raise result.errors[0]
        return result.fetched

    def build(self) -> BuildResult:
        """Reuse the published build if there is one, or else prepare the source and build it."""
        result = self._send("reuse")
        is_published = result.fetched is not None
        if not (is_published or result.errors):
            result = self._send("build", hip=result.hip)
        return BuildResult(result.artifact, result.errors, seconds=result.seconds)

    def verify(self, artifact: Path) -> list[HipbuildError]:
        """Check an artifact inside a container, and return the errors."""
        return self._send("verify", artifact=artifact).errors

    def _look(self) -> JobResult:
        result = self._send("look")
        if result.errors:
            raise result.errors[0]
        return result

    def _send(
        self, action: Action, *, hip: str | None = None, artifact: Path | None = None
    ) -> JobResult:
        """Run one action in a new container, and return its result.

        `hip` is the image's HIP version, which determines the patches to apply to the source.
        """
        # The container manages its own job slots, so it reserves all of this process's slots.
        with hold_slots(self.budget), self.settings.temporary_directory() as directory:
            file = self._stage_recipe(directory)
            staged = StagedSourceInfo.of(self.source)
            if action in ("fetch", "build"):
                recipe = resolved_recipe(self.spec, self.source, Version(hip) if hip else None)
                self.source.prepare(directory / "source", recipe, load_patches(self.spec, recipe))
                staged = msgspec.structs.replace(staged, tree=directory / "source")
            mounts, settings = self._mounts_and_settings(directory, file.recipe)
            job = JobFile(
                action=action,
                spec=msgspec.structs.replace(self.spec, file=file, image=None),
                settings=settings_as_table(settings),
                options=self.options,
                pins=self.asked_pins,
                artifact=artifact,
                staged=staged,
                variables=self._variables(directory),
                umask=files.umask(),
            )
            job.write(directory)
            return self._run(directory, mounts)

    def _run(self, directory: Path, mounts: dict[Path, bool]) -> JobResult:
        own_copy = own_copy_for(self.image, str(self.spec.image), self.settings)
        with self.image.running(mounts, PYTHON) as start:
            command = [*start, "-s", "-c", _START, *map(str, own_copy), "work", str(directory)]
            status = process.stream(command, cwd=directory, env=os.environ, on_line=events.relay)
        if not (directory / JobResult.FILE_NAME).exists():
            memory_hint = "it may have run out of memory, so try fewer jobs with -j"
            raise BuildError(
                "container-failed",
                f"the {self.spec.image} container exited with status {status} and wrote no result",
                hint=memory_hint if status == 137 else "see its messages above",
            )
        return JobResult.read(directory)

    def _stage_recipe(self, directory: Path) -> RecipeFile:
        """Return the recipe, with its patches and scripts copied into `directory`."""
        file = self.spec.file
        table = with_absolute_paths(file.recipe, file.locate)
        named = [(entry, "file") for entry in table.get("patch", ())]
        named += [(entry, "script") for entry in table.get("check", ()) if "script" in entry]
        for number, (entry, key) in enumerate(named):
            original = Path(entry[key])
            if original.is_file():  # Otherwise the build reports the missing file.
                (directory / str(number)).mkdir()
                entry[key] = str(shutil.copyfile(original, directory / str(number) / original.name))
        for wheel in (part.get("wheel", {}) for part in (table, *table.get("override", ()))):
            if "index" in wheel:
                wheel["index"] = index_named(wheel["index"], file.path.parent, self.settings)
        return RecipeFile(file.path, msgspec.convert(table, Recipe))

    def _mounts_and_settings(
        self, directory: Path, recipe: Recipe
    ) -> tuple[dict[Path, bool], Settings]:
        """Return the paths to mount, and the settings for hipbuild inside the container."""
        settings, indexes = self.settings, find_indexes(self.settings)
        if certificates := indexes.certificates or os.environ.get("SSL_CERT_FILE"):
            copy = shutil.copyfile(certificates, directory / "ca.pem")
            indexes = replace(indexes, certificates=str(copy))
        recipe_indexes = (part.wheel.index for part in recipe.parts)
        urls = filter(None, (*recipe_indexes, indexes.default, *indexes.extra, *indexes.find_links))
        mounts = {path: False for path in map(local_path, urls) if path and path.exists()}
        # `git describe` needs the objects that the checkout borrows from another repository.
        for alternates in directory.glob("source/.git/objects/info/alternates"):
            mounts[Path(alternates.read_text().strip())] = False
        remote = local_path(settings.remote_cache or "")
        writable = (settings.cache_dir, self.house.root, settings.compiler_cache, remote)
        for path in filter(None, (*writable, settings.build_trees)):
            path.mkdir(parents=True, exist_ok=True)  # Otherwise docker would create it as root.
            mounts[path] = os.access(path, os.W_OK)
        return dict(sorted(mounts.items())), replace(
            settings,
            project_dir=directory,
            toolchain_dir=directory / "no-toolchains",
            shared_toolchain_dirs=(),
            recipe_dirs=(),
            build_dir=str(settings.build_trees.parent) if settings.build_dir else None,
            jobs=self.budget.jobs,
            image_identity=self.image.identity,
            indexes=asdict(indexes),
        )

    def _variables(self, directory: Path) -> dict[str, str]:
        passed_on = passed_variables(self.settings)
        return {"HOME": str(directory)} | {
            name: value
            for name, value in os.environ.items()
            if name in passed_on
            or name.upper() in _NETWORK_VARIABLES
            or name.endswith(_GPU_VARIABLE_SUFFIXES)
        }
