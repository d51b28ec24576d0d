"""`hipbuild verify`: check anyone's artifact, and add the results to its wheelhouse's record."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path

import msgspec
from packaging.version import Version

from hipbuild import events, files
from hipbuild.binaries import artifacts_at, check_can_be_opened
from hipbuild.checks import (
    Build,
    Check,
    Subject,
    Suite,
    check_contents,
    failures,
    find_consumer,
    open_subject,
    with_recipe_of_its_name,
)
from hipbuild.config import Settings
from hipbuild.errors import HipbuildError, as_hipbuild_error
from hipbuild.gfx import Target
from hipbuild.interpreter import Interpreter, find_interpreter
from hipbuild.jobs.probe import ProbeBuilder
from hipbuild.jobs.verdicts import error_for, gpu_required_error, record
from hipbuild.toolchain import runtimes_for
from hipbuild.wheelhouse import Manifest, Wheelhouse, apply_results, withdrawn_error


@dataclass(frozen=True, kw_only=True)
class Verified:
    """The results of the checks of an artifact, or of all those in a folder."""

    path: Path
    checks: tuple[Check, ...]
    recorded_in: Path | None = None
    """The wheelhouse that has the results now."""
    withdrawn: tuple[str, ...] = ()
    """The indexes of that wheelhouse that do not offer it."""
    parts: tuple["Verified", ...] = ()
    """For a folder with several artifacts, the results of each."""

    @property
    def failed(self) -> bool:
        """Whether any check has failed."""
        return bool(failures(self.checks))


def _combined(folder: Path, parts: Sequence[Verified]) -> Verified:
    """Return one result for the artifacts of a folder. Each detail starts with its file's name."""
    checks = (
        msgspec.structs.replace(check, detail=f"{part.path.relative_to(folder)}: {check.detail}")
        for part in parts
        for check in part.checks
    )
    houses = {part.recorded_in for part in parts}
    return Verified(
        path=folder,
        checks=tuple(checks),
        recorded_in=houses.pop() if len(houses) == 1 else None,
        withdrawn=tuple(sorted({index for part in parts for index in part.withdrawn})),
        parts=tuple(parts),
    )


@dataclass(frozen=True)
class Verifier:
    settings: Settings
    asked: Sequence[Target]
    require_gpu: bool

    def verify_all(self, paths: Sequence[Path]) -> Iterator[Verified | HipbuildError]:
        """Yield the result of each artifact, and the errors that it leads to."""
        for outcome in self._outcomes(paths):
            yield from outcome

    def verify_as_one(self, path: Path) -> Verified:
        """Return one result for all the artifacts at `path`, or raise if one cannot be judged."""
        firsts = [outcome[0] for outcome in self._outcomes([path])]
        if errors := [first for first in firsts if isinstance(first, HipbuildError)]:
            raise max(errors, key=lambda error: error.exit_code)
        parts = [first for first in firsts if isinstance(first, Verified)]
        return parts[0] if len(parts) == 1 else _combined(path, parts)

    def _outcomes(self, paths: Sequence[Path]) -> Iterator[list[Verified | HipbuildError]]:
        """A path that is missing is raised at once. After that, one failure stops no other."""
        for path in paths:
            check_can_be_opened(path)
        python = find_interpreter(self.settings.python, self.settings.project_dir)
        for path in chain.from_iterable(map(artifacts_at, paths)):
            events.note(f"verifying {path}")
            try:
                with self.settings.scratch() as scratch:
                    outcome = list(self._verify(path, python, scratch))
            except (HipbuildError, OSError) as error:
                outcome = [as_hipbuild_error(error)]
            yield outcome

    def _verify(
        self, path: Path, python: Interpreter, scratch: Path
    ) -> Iterator[Verified | HipbuildError]:
        house, manifest = self._home_of(path)
        with events.task("reading the device code"):
            subject = open_subject(path, scratch)
        if subject.is_program:
            python = replace(python, torch=None)
        if house and manifest and manifest.recipe:
            scripts = house.runs_of(manifest)[-1].check_scripts
            subject = replace(_as_built(subject, manifest), scripts=scripts)
        else:
            subject = with_recipe_of_its_name(subject, python.torch, self.settings.recipe_dirs)
        runtimes = runtimes_for(python, self.settings)
        if runtimes and not (subject.build or subject.passed_over):
            subject = subject.for_hip_major(runtimes[0].hip_major)
        listed_for = (
            house.targets_of(manifest)
            if house and manifest and subject.is_compiled_when_run
            else ()
        )
        suite = Suite(
            subject=subject,
            consumer=find_consumer(python, subject.needs, runtimes, is_builder=False),
            asked=self.asked or listed_for,
            settings=self.settings,
            scratch=scratch,
        )
        checks = check_contents(subject, self.settings) + suite.with_consumer()
        checks += suite.own_without_gpu(checks)
        checks += suite.on_gpus(checks, ProbeBuilder(python, self.settings))
        verified, withdrawn = Verified(path=path, checks=tuple(checks)), {}
        if house and manifest and record(house, manifest, suite, checks):
            withdrawn = apply_results(house, manifest)
            verified = replace(verified, recorded_in=house.root, withdrawn=tuple(withdrawn))
        yield verified
        if error := error_for(checks, f"{path} failed a check"):
            yield error
        elif house and manifest and withdrawn:
            yield withdrawn_error(house, manifest, withdrawn)
        elif self.require_gpu:
            names, every = suite.gpu_checks().names, bool(self.asked)
            yield from filter(
                None, [gpu_required_error(checks, names, str(path), every_target=every)]
            )

    def _home_of(self, path: Path) -> tuple[Wheelhouse | None, Manifest | None]:
        """The wheelhouse that a file lies in, or the configured one if it has the same bytes."""
        house = Wheelhouse.holding(path)
        if not house and isinstance(self.settings.wheelhouse, Path):
            house = Wheelhouse.open(self.settings.wheelhouse)
        if not house:
            return None, None
        manifest = house.manifest_of(path.resolve().name) if path.is_file() else None
        if manifest and house.path_of(manifest).resolve() == path.resolve():
            house.check_intact(manifest)
        elif manifest and files.sha256_of(path) != manifest.sha256:
            events.warn(f"{path} is not the file of that name in {house.root}")
            manifest = None
        return house, manifest


def _as_built(subject: Subject, manifest: Manifest) -> Subject:
    inputs = manifest.inputs
    hip = Version(inputs["toolchain"]["hip"]) if manifest.rocm else None
    build = Build(
        targets=tuple(map(Target.from_id, manifest.targets)),
        hip=(hip.major, hip.minor) if hip else None,
        values=inputs["placeholders"],
        runtime_paths=tuple(inputs["runtime-paths"]),
    )
    return replace(subject, build=build, promises=manifest.promises)
