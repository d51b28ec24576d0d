"""`hipbuild use`: the steps that are the same for every kind of project.

1. Choose torch and the wheels, and edit the project in memory.

2. Resolve the project's dependencies, write the edits, and resolve them again.

3. Restore the original files if the two resolutions show a problem.
"""

import os
from collections.abc import Callable, Collection, Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import chain
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from hipbuild.base import events, files
from hipbuild.base.errors import InputError, MissingError
from hipbuild.base.network.indexes import find_indexes, session_factory
from hipbuild.base.network.uv import Uv
from hipbuild.base.records import digest_of
from hipbuild.base.redaction import redact
from hipbuild.base.settings.model import Settings
from hipbuild.checks.loading.user_runtime import user_runtimes
from hipbuild.checks.options import CheckOptions
from hipbuild.gpu.targets.parse import parse_targets
from hipbuild.gpu.targets.target import Target, format_targets
from hipbuild.tools.use import comparison
from hipbuild.tools.use.choice.building import Builder, is_buildable_path, parse_name
from hipbuild.tools.use.choice.targets import likely_targets, warn_of_missing_code
from hipbuild.tools.use.choice.wheels import Chooser, Pick
from hipbuild.tools.use.pip.conda import CondaProject
from hipbuild.tools.use.pip.writer import PipProject
from hipbuild.tools.use.project import UsedWheel, UseResult, UserProject, Via
from hipbuild.tools.use.torch_selection import TorchSelection
from hipbuild.tools.use.uv.place import Place
from hipbuild.tools.use.uv.runner import is_offline
from hipbuild.tools.use.uv.writer import UvProject
from hipbuild.wheelhouse.reader import open_reader, project_named
from hipbuild.wheelhouse.status import StoredBuild


@dataclass(frozen=True, kw_only=True)
class UseRequest:
    """The arguments and flags of one `hipbuild use`."""

    names: Sequence[str]
    path: Path
    """A uv project's directory, or the file that lists the project's requirements."""
    place: Place
    via: Via | None
    upgrade: bool
    remove: bool
    mixed_releases: bool
    torch_index: str | None
    site_torch: bool
    dry_run: bool
    confirm_build: Callable[[str], bool]


def use(request: UseRequest, settings: Settings) -> UseResult:
    """Add wheels to a project, or remove them. On failure, the project is left unchanged."""
    project_id = digest_of(ascii(os.path.realpath(request.path)))[:16]
    lock_file = settings.cache_dir / "projects" / f"{project_id}.lock"
    with nullcontext() if request.dry_run else files.locked(lock_file, str(request.path)):
        command = _UseCommand(request, settings)
        result = command.remove() if request.remove else command.add()
        edits = command.project.edits
        return replace(result, diff=edits.diff, new_files=tuple(edits.new_files))


class _UseCommand:
    """One run of `hipbuild use`, with its project, its wheelhouse and the wheels chosen so far."""

    def __init__(self, request: UseRequest, settings: Settings) -> None:
        self.request = request
        self.settings = settings
        self.project = self._open_project()
        self.torch = TorchSelection(
            self.project, request.torch_index, lambda: self._uv, upgrade=request.upgrade
        )
        location = settings.wheelhouse
        if location == settings.project_dir / "wheels" and not os.path.lexists(location):
            location = self.project.wheelhouse or location
        self.reader = open_reader(location, session_factory(settings))
        self.gpus: Sequence[Target] = ()
        self.picks: dict[str, list[Pick]] = {}

    def _open_project(self) -> UserProject:
        request = self.request
        python = self.settings.python
        if request.path.suffix not in (".txt", ".in", ".yml", ".yaml", ".toml"):
            place = None if request.remove else request.place
            offline = is_offline(self.settings.offline)
            return UvProject(
                request.path,
                place,
                python,
                request.torch_index,
                wants_site_torch=request.site_torch,
                offline=offline,
            )
        if request.place.is_optional:
            message = f"--extra and --group require a uv project, not {request.path.name}"
            raise InputError("bad-usage", message, hint="remove the option")
        writer = PipProject if request.path.suffix in (".txt", ".in") else CondaProject
        return writer(request.path, python, self._uv)

    def remove(self) -> UseResult:
        request = self.request
        project = self.project
        names: list[str] = [
            canonicalize_name(self._wheelhouse_name(text) or parse_name(text).name)
            for text in request.names
        ]
        has_torch_flag = bool(request.torch_index or request.site_torch)
        is_everything = not (names or has_torch_flag)
        with_torch = is_everything or has_torch_flag
        project.remove(names, is_everything=is_everything, with_torch=with_torch)
        if project.edits.diff and not request.dry_run:
            with project.edits.applied():
                project.edits.write()
                project.update_lock()
        return UseResult(
            project=request.path.parent if request.path.suffix == ".py" else request.path
        )

    def add(self) -> UseResult:
        request = self.request
        project = self.project
        texts = self._requested_names()
        self.gpus = self._targets(texts)
        extras = {}
        for text in texts:
            requirement, picks = self._choose_or_build(text)
            self.picks[picks[0].name] = picks
            extras[picks[0].name] = requirement.extras
        self._check_other_wheels()
        if self.torch.index:
            self.torch.add(self.torch.index, self._all_picks, self.gpus)
        elif request.site_torch:
            project.add_site_torch()
        wheels = [wheel for name in self.picks for wheel in self._add_wheel(name, extras[name])]
        project.save(self._all_picks)
        comparison.warn_of_missing_libraries(self._all_picks, project.python)
        cuda: tuple[str, ...] = ()
        if request.dry_run:
            self._check_torch_without_resolving()
        elif resolution := self._apply():
            cuda = tuple(map(str, resolution.cuda))
        return replace(project.result(), packages=tuple(wheels), cuda=cuda)

    def _check_other_wheels(self) -> None:
        """Check that wheels added by earlier runs support this run's GPUs and torch."""
        others = {
            name: builds for name, builds in self._pinned_builds().items() if name not in self.picks
        }
        if self.picks:
            warn_of_missing_code(others, self.gpus)
        if others and (self.torch.index or self.request.site_torch) and self.torch.hip:
            # The torch version may still change, so checking it is left to the resolver.
            torch = replace(self.torch.hip, release=None)
            comparison.check_pinned_wheels(chain(*others.values()), torch, self.reader)

    def _apply(self) -> comparison.Resolution | None:
        """Write the edited files, resolve the project, and check what it would install.

        Return the resolved packages, or None if they could not be determined. If an exception is
        raised, the original files are restored.
        """
        project = self.project
        with project.edits.applied():
            before = project.resolve(is_edited=False) if project.edits.diff else None
            after = self._write_and_resolve()
            # Only a resolution shows the project's indirect dependencies.
            pin_cuda_builds = partial(self.torch.replace_cuda_builds, gpus=self.gpus)
            for fix in (project.require_indirect, pin_cuda_builds, self.torch.displace_triton):
                if after and fix(after.rocm):
                    project.save(self._all_picks)
                    after = self._write_and_resolve()
            if after is None:
                self._check_torch_without_resolving()
                return None
            if before:
                comparison.check_unchanged(before, after, self.picks.keys())
            comparison.check_rocm_part(after, self._all_picks)
            return after

    def _write_and_resolve(self) -> comparison.Resolution | None:
        self.project.edits.write()
        return self.project.resolve(is_edited=True)

    def _check_torch_without_resolving(self) -> None:
        project = self.project
        if self.torch.hip or project.torch_index or self.torch.index or project.uses_site_torch:
            return
        dependents = comparison.needing_torch(self._all_picks)
        if dependents or project.requirements("torch"):
            problem = "the project would install torch from PyPI, which is a CUDA build"
            comparison.report_wrong_torch(problem, [] if self.request.dry_run else dependents)

    # Choosing wheels

    def _requested_names(self) -> list[str]:
        request = self.request
        names = list(request.names)
        if not names and (request.upgrade or request.via):
            names = list(self._pinned_builds())
        if not (names or request.site_torch or request.torch_index):
            message = "no wheel was specified"
            if request.upgrade:
                message += ", and the project has no wheels from the wheelhouse to upgrade"
            hint = "specify a package; `hipbuild index list` shows which are available"
            raise InputError("bad-usage", message, hint=hint)
        return names

    def _pinned_builds(self) -> dict[str, list[StoredBuild]]:
        """Return the wheelhouse builds that the project pins, by package name.

        A package maps to an empty list if its pinned build is no longer in the wheelhouse.
        """
        available = self.reader.summaries()
        by_name = {}
        for name, versions in self.project.pins().items():
            builds = self.reader.builds_of(name) if name in available else []
            pinned = [build for build in builds if build.version in versions]
            if pinned or (builds and any("+rocm" in version for version in versions)):
                by_name[name] = pinned
        return by_name

    def _wheelhouse_name(self, text: str) -> str | None:
        """Return the name of the wheelhouse package that a command-line argument refers to.

        Return None if the argument is a source tree, or matches no package.
        """
        settings = self.settings
        with suppress(MissingError):
            if text.endswith(".toml"):
                return project_named(
                    text, "wheel", self.reader, settings.recipe_dirs, settings.arch
                )
            return None if is_buildable_path(text) else self._package_name(parse_name(text))
        return None

    def _package_name(self, requirement: Requirement) -> str:
        """Return the name of the wheelhouse package that matches a package or recipe name."""
        settings = self.settings
        return project_named(
            requirement.name, "wheel", self.reader, settings.recipe_dirs, settings.arch
        )

    def _targets(self, texts: Sequence[str]) -> Sequence[Target]:
        if explicit := parse_targets(self.settings.arch) or self.project.target_groups:
            return explicit
        pinned = [build for builds in self._pinned_builds().values() for build in builds]
        requested = [
            self.reader.builds_of(name) for name in map(self._wheelhouse_name, texts) if name
        ]
        return likely_targets(pinned, requested, is_required=bool(texts))

    def _choose_or_build(self, text: str) -> tuple[Requirement, list[Pick]]:
        """Choose the wheels for one NAME argument, offering to build them if they are missing."""
        if is_buildable_path(text) and not text.endswith(".whl"):
            text = self._builder.build(text) or text
        requirement = parse_name(text)
        name = self._wheelhouse_name(text) or requirement.name
        try:
            picks = self._choose(requirement, upgrade=self.request.upgrade)
        except MissingError as error:
            is_missing = error.code in ("unknown-artifact", "no-fitting-artifact")
            if not (is_missing and self._builder.build_package(name, requirement.specifier)):
                if is_missing and requirement.specifier and self._builder.recipe(name):
                    hint = self._builder.hint(name, requirement.specifier)
                    raise MissingError(
                        error.code, error.message, hint=hint, detail=error.detail
                    ) from error
                raise
            return requirement, self._choose(requirement, upgrade=self.request.upgrade)
        if len(picks) > 1 and self._builder.build_package(name, requirement.specifier):
            picks = self._choose(requirement, upgrade=True)
        if len(picks) > 1 and not self.project.can_have_target_groups:
            raise MissingError(
                "no-fitting-artifact",
                f"this project requires a single {name} wheel for {format_targets(self.gpus)}",
                hint=self._builder.hint(name, requirement.specifier),
            )
        if len(picks) > 1:
            events.note(
                f"uv installs the {picks[0].gpus[0]} wheel of {name} by default, even on a "
                f"{picks[1].gpus[0]} machine. To get one wheel for all targets, run: "
                f"{self._builder.command(name, requirement.specifier)}"
            )
        return requirement, picks

    def _choose(self, requirement: Requirement, *, upgrade: bool) -> list[Pick]:
        name = self._package_name(requirement)
        pins = self.project.pins().get(name, ())
        torch = self.torch.hip
        runtimes = user_runtimes(self.project.python.torch, torch, CheckOptions.of(self.settings))
        chooser = Chooser(
            reader=self.reader,
            name=name,
            python=self.project.python,
            torch=torch,
            runtime=runtimes[0] if runtimes else None,
            torch_may_change=bool(self.torch.index),
            may_mix_releases=self.request.mixed_releases,
            build_hint=self._builder.hint(name, requirement.specifier),
            requested=requirement.specifier,
            bounds=self.project.user_bounds(name),
        )
        return chooser.choose_for_project(self.gpus, pins, upgrade=upgrade)

    def _add_wheel(self, name: str, extras: Collection[str]) -> list[UsedWheel]:
        picks = self.picks[name]
        via = self.request.via or self.project.via(name)
        sources = self.project.add_wheel(picks, extras, via, self.reader)
        return [
            UsedWheel(
                name=name,
                version=pick.version,
                targets=tuple(map(str, pick.gpus)),
                group=pick.gpus[0].directory_name if len(picks) > 1 else None,
                via=via,
                source=redact(source),
            )
            for pick, source in zip(picks, sources, strict=True)
        ]

    @property
    def _all_picks(self) -> list[Pick]:
        return [pick for picks in self.picks.values() for pick in picks]

    @cached_property
    def _builder(self) -> Builder:
        return Builder(
            reader=self.reader,
            settings=self.settings,
            python=self.project.python,
            gpus=self.gpus,
            torch=self.torch.hip.release if self.torch.hip else None,
            new_torch_index=self.request.torch_index,
            torch_index=self.request.torch_index or self.project.torch_index,
            sync=self.project.sync,
            confirm=self.request.confirm_build,
            dry_run=self.request.dry_run,
        )

    @cached_property
    def _uv(self) -> Uv:
        settings = replace(self.settings, offline=is_offline(self.settings.offline))
        return Uv(find_indexes(settings), None, settings.offline)
