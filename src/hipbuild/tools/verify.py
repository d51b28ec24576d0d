"""`hipbuild verify`: check any artifact, and record the results if it is in a wheelhouse."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path

import msgspec
from packaging.version import Version

from hipbuild.base import events, files
from hipbuild.base.errors import HipbuildError, as_hipbuild_error
from hipbuild.base.settings.model import Settings
from hipbuild.builder.checking import record_results
from hipbuild.builder.loading import load_in
from hipbuild.builder.probe import check_on_gpus
from hipbuild.checks.artifact import BuildFacts, OpenArtifact, open_artifact
from hipbuild.checks.errors import error_for, gpu_required_error
from hipbuild.checks.loading.user_runtime import UserRuntime
from hipbuild.checks.matching_recipe import with_matching_recipe
from hipbuild.checks.options import CheckOptions
from hipbuild.checks.result import Check, failures
from hipbuild.checks.runner import CheckRun, check_by_reading, check_by_scripts
from hipbuild.gpu.binaries.inspection import artifacts_at, check_can_be_opened
from hipbuild.gpu.targets.parse import parse_targets
from hipbuild.gpu.targets.target import Target
from hipbuild.rocm.interpreter import Interpreter, find_interpreter
from hipbuild.rocm.runtime.choice import choose_environment, runtimes_for
from hipbuild.wheelhouse.index import apply_results, withdrawn_error
from hipbuild.wheelhouse.manifest import Manifest
from hipbuild.wheelhouse.store import LocalWheelhouse


@dataclass(frozen=True, kw_only=True)
class Verified:
    """The check results of an artifact, or of all the artifacts in a directory."""

    path: Path
    checks: tuple[Check, ...]
    recorded_in: Path | None = None
    """The wheelhouse in which the check results were saved, if any."""
    withdrawn: tuple[str, ...] = ()
    """The wheelhouse indexes from which the artifact was removed for failing a check."""
    parts: tuple["Verified", ...] = ()
    """The results of each artifact, if `path` is a directory with several artifacts."""

    @property
    def failed(self) -> bool:
        """Whether any check has failed."""
        return bool(failures(self.checks))


@dataclass(frozen=True)
class VerifyOutcome:
    """The check results for one artifact, and the error to report if verification failed."""

    verified: Verified | None
    """The check results, or None if the artifact could not be checked."""
    error: HipbuildError | None


def verify_paths(
    paths: Sequence[str | Path],
    arch: str | Sequence[str],
    settings: Settings,
    *,
    require_gpu: bool,
) -> Iterator[VerifyOutcome]:
    """Run the checks on each artifact at `paths`, and yield the outcomes.

    A missing path raises an error before anything is checked. After that, a failure in one artifact
    does not stop the others from being checked.
    """
    requested_targets = parse_targets(arch)
    for path in paths:
        check_can_be_opened(Path(path))
    python = find_interpreter(settings.python, settings.project_dir)
    for path in chain.from_iterable(artifacts_at(Path(argument)) for argument in paths):
        try:
            outcome = verify_one(path, requested_targets, python, settings, require_gpu=require_gpu)
        except (HipbuildError, OSError) as error:
            outcome = VerifyOutcome(None, as_hipbuild_error(error))
        yield outcome


def verify_one(
    path: Path,
    requested_targets: Sequence[Target],
    python: Interpreter,
    settings: Settings,
    *,
    require_gpu: bool,
) -> VerifyOutcome:
    """Run all checks on one artifact. If a wheelhouse has the artifact, save the results there."""
    events.info(f"verifying {path}")
    wheelhouse, manifest = _find_in_wheelhouse(path, settings.wheelhouse)
    with settings.temporary_directory() as temp_dir:
        with events.task("reading the device code"):
            artifact = open_artifact(path, temp_dir)
        if artifact.is_program:
            python = replace(python, torch=None)
        if wheelhouse and manifest and manifest.recipe:
            artifact = _with_build_facts(artifact, manifest, wheelhouse)
        else:
            artifact = with_matching_recipe(artifact, python.torch, settings.recipe_dirs)
        runtimes = runtimes_for(python, settings, after_torch=artifact.follows_torch)
        options = CheckOptions.of(settings)
        if runtimes and not (artifact.build or artifact.unselected):
            runtime = UserRuntime.of(runtimes[0], options, python.torch)
            artifact = runtime.select_libraries(artifact)
        targets = requested_targets
        if wheelhouse and manifest and artifact.is_compiled_when_run and not requested_targets:
            targets = wheelhouse.targets_of(manifest)
        run = CheckRun(
            artifact=artifact, options=options, temp_dir=temp_dir, requested_gpus=targets
        )
        check_by_reading(run)
        run = load_in(run, choose_environment(python, artifact.needs, runtimes, is_builder=False))
        check_by_scripts(run)
        check_on_gpus(run, settings)

    verified = Verified(path=path, checks=tuple(run.results))
    error = error_for(run.results, f"{path} failed a check")
    if wheelhouse and manifest and record_results(wheelhouse, manifest, run):
        withdrawn = apply_results(wheelhouse, manifest)
        verified = replace(verified, recorded_in=wheelhouse.root, withdrawn=tuple(withdrawn))
        if withdrawn and not error:
            error = withdrawn_error(wheelhouse, manifest, withdrawn)
    if require_gpu and not error:
        scripts = artifact.scripts
        error = gpu_required_error(
            run.results, scripts, str(path), every_target=bool(requested_targets)
        )
    return VerifyOutcome(verified, error)


def merge_results(directory: Path, parts: Sequence[Verified]) -> Verified:
    """Merge the results of a directory's artifacts, prefixing each message with a file name."""
    checks = (
        msgspec.structs.replace(check, detail=f"{part.path.relative_to(directory)}: {check.detail}")
        for part in parts
        for check in part.checks
    )
    wheelhouses = {part.recorded_in for part in parts}
    return Verified(
        path=directory,
        checks=tuple(checks),
        recorded_in=wheelhouses.pop() if len(wheelhouses) == 1 else None,
        withdrawn=tuple(sorted({index for part in parts for index in part.withdrawn})),
        parts=tuple(parts),
    )


def _find_in_wheelhouse(
    path: Path, configured: Path | str
) -> tuple[LocalWheelhouse | None, Manifest | None]:
    """Look up an artifact's wheelhouse and manifest. Either may be None.

    The wheelhouse is the one that contains `path`, or else the `configured` one. A manifest is only
    returned if that wheelhouse has a file with the same name and contents.
    """
    wheelhouse = LocalWheelhouse.containing(path)
    if not wheelhouse and isinstance(configured, Path):
        wheelhouse = LocalWheelhouse.open(configured)
    if not wheelhouse:
        return None, None
    manifest = wheelhouse.manifest_of(path.resolve().name) if path.is_file() else None
    if manifest and wheelhouse.path_of(manifest).resolve() == path.resolve():
        wheelhouse.check_intact(manifest)
    elif manifest and files.sha256_of(path) != manifest.sha256:
        events.warn(f"{path} differs from the file with the same name in {wheelhouse.root}")
        manifest = None
    return wheelhouse, manifest


def _with_build_facts(
    artifact: OpenArtifact, manifest: Manifest, wheelhouse: LocalWheelhouse
) -> OpenArtifact:
    inputs = manifest.inputs
    hip = Version(inputs.hip) if manifest.rocm and inputs.hip else None
    build = BuildFacts(
        targets=tuple(map(Target.from_id, manifest.targets)),
        hip=(hip.major, hip.minor) if hip else None,
        values=inputs.placeholders or {},
        runtime_paths=inputs.runtime_paths or (),
    )
    scripts = wheelhouse.runs_of(manifest)[-1].check_scripts
    return replace(artifact, build=build, verify_table=manifest.verify_table, scripts=scripts)
