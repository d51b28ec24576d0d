"""`hipbuild use`: the steps that are the same for every kind of project.

Choose torch and the wheels, edit the project in memory, resolve it before and after writing the
edit, and undo the edit if the result is wrong.
"""

import os
from collections.abc import Callable, Collection, Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain
from pathlib import Path

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import Version

from hipbuild.base import files
from hipbuild.base.errors import InputError, MissingError
from hipbuild.base.lockfile import LockedPackage
from hipbuild.base.network.indexes import find_indexes, session_factory
from hipbuild.base.network.uv import Uv
from hipbuild.base.records import digest_of
from hipbuild.base.redaction import redact
from hipbuild.base.settings.model import Settings
from hipbuild.checks.loading.user_runtime import user_runtimes
from hipbuild.checks.options import CheckOptions
from hipbuild.gpu.targets.parse import parse_targets
from hipbuild.gpu.targets.target import Target, names_of
from hipbuild.rocm.torch import packages
from hipbuild.rocm.torch.hip import TorchHip, installed_torch_hip
from hipbuild.tools.use import comparison
from hipbuild.tools.use.choice.building import Builder, is_buildable_path, parse_name
from hipbuild.tools.use.choice.targets import likely_targets, warn_of_missing_code
from hipbuild.tools.use.choice.torch_index import TorchIndex
from hipbuild.tools.use.choice.wheels import Chooser, Pick, torch_requirements
from hipbuild.tools.use.pip.conda import CondaProject
from hipbuild.tools.use.pip.writer import PipProject
from hipbuild.tools.use.project import UsedWheel, UseResult, UserProject, Via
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
    """Edit a project. If anything fails, its files are left as they were."""
    name = digest_of(ascii(os.path.realpath(request.path)))[:16]
    lock_file = settings.cache_dir / "projects" / f"{name}.lock"
    with nullcontext() if request.dry_run else files.locked(lock_file, str(request.path)):
        run = _Run(request, settings)
        result = run.remove() if request.remove else run.add()
        edits = run.project.edits
        return replace(result, diff=edits.diff, new_files=tuple(edits.new_files))


def user_bounds(name: str, project: UserProject) -> SpecifierSet:
    """Return the bounds that the user wrote for a package, including those that a pin replaced.

    A version with a local part names one build, so it is never a bound.
    """
    pins = project.pins().get(name, ())
    stated = [*project.requirements(name), *project.constraints(name)]
    current = [each for found in stated for each in found.specifier]
    bounds = [each for each in current if name == "torch" or each.version not in pins]
    if pins:
        bounds += [each for found in project.replaced(name) for each in found.specifier]
    return SpecifierSet(",".join(str(each) for each in bounds if "+" not in each.version))


class _Run:
    def __init__(self, request: UseRequest, settings: Settings) -> None:
        self.request = request
        self.settings = settings
        self.project = self._open_project()
        location = settings.wheelhouse
        if location == settings.project_dir / "wheels" and not os.path.lexists(location):
            location = self.project.wheelhouse or location
        self.reader = open_reader(location, session_factory(settings))
        self.gpus: Sequence[Target] = ()
        self.picks: dict[str, list[Pick]] = {}

    def _open_project(self) -> UserProject:
        request, python = self.request, self.settings.python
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
            message = f"--extra and --group are for a uv project, and this is {request.path.name}"
            raise InputError("bad-usage", message, hint="leave that option out")
        writer = PipProject if request.path.suffix in (".txt", ".in") else CondaProject
        return writer(request.path, python, self._uv)

    def remove(self) -> UseResult:
        request, project = self.request, self.project
        names_torch = bool(request.torch_index or request.site_torch)
        known = (self._known_name(text) or parse_name(text).name for text in request.names)
        names = list(map(canonicalize_name, known))
        is_everything = not (names or names_torch)
        with_torch = is_everything or names_torch
        project.remove(names, is_everything=is_everything, with_torch=with_torch)
        if project.edits.diff and not request.dry_run:
            with project.edits.applied():
                project.edits.write()
                project.update_lock()
        return UseResult(
            project=request.path.parent if request.path.suffix == ".py" else request.path
        )

    def add(self) -> UseResult:
        request, project = self.request, self.project
        texts = self._requested()
        self.gpus = self._targets(texts)
        extras = {}
        for text in texts:
            requirement, picks = self._choose_or_build(text)
            self.picks[picks[0].name] = picks
            extras[picks[0].name] = requirement.extras
        self._check_other_wheels()
        if self._index:
            self._add_torch(self._index)
        elif request.site_torch:
            project.add_site_torch()
        wheels = [wheel for name in self.picks for wheel in self._add_wheel(name, extras[name])]
        project.save(self._all_picks)
        comparison.warn_of_missing_libraries(self._all_picks, project.python)
        after = None if request.dry_run else self._apply()
        if request.dry_run:
            self._check_torch_without_resolving()
        cuda = map(str, after.cuda if after else ())
        return replace(project.result(), packages=tuple(wheels), cuda=tuple(cuda))

    def _check_other_wheels(self) -> None:
        """Check the wheels that stay as they are against this run's GPUs and torch."""
        others = {name: each for name, each in self._in_use().items() if name not in self.picks}
        if self.picks:
            warn_of_missing_code(others, self.gpus)
        if others and (self._index or self.request.site_torch) and self._torch:
            # The resolver checks the release of torch, which may still change.
            torch = replace(self._torch, release=None)
            comparison.check_pinned_wheels(chain(*others.values()), torch, self.reader)

    def _apply(self) -> comparison.Resolution | None:
        """Write the edits and check their effect. Any exception undoes them."""
        project = self.project
        with project.edits.applied():
            before = project.resolve(is_edited=False) if project.edits.diff else None
            after = self._write_and_resolve()
            # Only a resolution shows what the project needs indirectly.
            for fix in (project.require_indirect, self._pin_cuda_builds, self._displace_triton):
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
        if self._torch or project.torch_index or self._index or project.uses_site_torch:
            return
        needy = comparison.needing_torch(self._all_picks)
        if needy or project.requirements("torch"):
            problem = "the project would get PyPI's torch, which is a CUDA build"
            comparison.report_wrong_torch(problem, [] if self.request.dry_run else needy)

    # Choosing wheels

    def _requested(self) -> list[str]:
        request = self.request
        names = list(request.names)
        if not names and (request.upgrade or request.via):
            names = list(self._in_use())
        if not (names or request.site_torch or request.torch_index):
            message = "no wheel was specified"
            if request.upgrade:
                message += ", and the project uses none from the wheelhouse"
            hint = "specify one that `hipbuild index list` shows"
            raise InputError("bad-usage", message, hint=hint)
        return names

    def _in_use(self) -> dict[str, list[StoredBuild]]:
        """Return the builds that the project pins. A pruned pin has an empty list."""
        known = self.reader.summaries()
        in_use = {}
        for name, versions in self.project.pins().items():
            builds = self.reader.builds_of(name) if name in known else []
            pinned = [build for build in builds if build.version in versions]
            if pinned or (builds and any("+rocm" in version for version in versions)):
                in_use[name] = pinned
        return in_use

    def _known_name(self, text: str) -> str | None:
        with suppress(MissingError):
            return None if is_buildable_path(text) else self._package_name(parse_name(text))
        return None

    def _package_name(self, requirement: Requirement) -> str:
        """Return the wheelhouse's name for a package, which may be given by its recipe's name."""
        recipe_dirs, arch = self.settings.recipe_dirs, self.settings.arch
        return project_named(requirement.name, "wheel", self.reader, recipe_dirs, arch)

    def _targets(self, texts: Sequence[str]) -> Sequence[Target]:
        if stated := parse_targets(self.settings.arch) or self.project.target_groups:
            return stated
        pinned = [build for builds in self._in_use().values() for build in builds]
        wanted = [self.reader.builds_of(name) for name in map(self._known_name, texts) if name]
        return likely_targets(pinned, wanted, is_required=bool(texts))

    def _choose_or_build(self, text: str) -> tuple[Requirement, list[Pick]]:
        """Choose the wheels for one argument. If they are missing, offer a build and try again."""
        if is_buildable_path(text) and not text.endswith(".whl"):
            text = self._builder.build(text) or text
        requirement = parse_name(text)
        name = self._known_name(text) or requirement.name
        try:
            picks = self._choose(requirement, upgrade=self.request.upgrade)
        except MissingError as error:
            is_missing = error.code in ("unknown-artifact", "no-fitting-artifact")
            if not (is_missing and self._builder.build_package(name, requirement.specifier)):
                raise
            return requirement, self._choose(requirement, upgrade=self.request.upgrade)
        if len(picks) > 1 and self._builder.build_package(name, requirement.specifier):
            picks = self._choose(requirement, upgrade=True)
        if len(picks) > 1 and not self.project.can_have_target_groups:
            raise MissingError(
                "no-fitting-artifact",
                f"this project needs one {name} for all of {names_of(self.gpus)}",
                hint=f"add --build, or build it: {self._builder.command(name)}",
            )
        return requirement, picks

    def _choose(self, requirement: Requirement, *, upgrade: bool) -> list[Pick]:
        name = self._package_name(requirement)
        pins = self.project.pins().get(name, ())
        torch = self._torch
        runtimes = user_runtimes(self.project.python.torch, torch, CheckOptions.of(self.settings))
        chooser = Chooser(
            reader=self.reader,
            name=name,
            python=self.project.python,
            torch=torch,
            runtime=runtimes[0] if runtimes else None,
            torch_may_change=bool(self._index),
            may_mix_releases=self.request.mixed_releases,
            build_command=self._builder.command(name),
            asked=requirement.specifier,
            bounds=user_bounds(name, self.project),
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
                group=pick.gpus[0].folder_name if len(picks) > 1 else None,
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
            torch=self._torch.release if self._torch else None,
            new_torch_index=self.request.torch_index,
            torch_index=self.request.torch_index or self.project.torch_index,
            sync=self.project.sync,
            confirm=self.request.confirm_build,
        )

    # Choosing torch

    @cached_property
    def _uv(self) -> Uv:
        settings = replace(self.settings, offline=is_offline(self.settings.offline))
        return Uv(find_indexes(settings), None, settings.offline)

    @cached_property
    def _index(self) -> TorchIndex | None:
        url = self.request.torch_index
        return TorchIndex(url, self.project.python, self._uv) if url else None

    @cached_property
    def _torch(self) -> TorchHip | None:
        """The torch that the wheels must be compatible with."""
        if self._index:
            return self._index.hip_of(self._torch_version(self._index))
        python = self.project.python
        installed = installed_torch_hip(python.torch, python.executable)
        declared = None if self.project.uses_site_torch else self.project.declared_torch
        # The project decides, since a venv may be out of date. But an installed torch reports its
        # HIP version more exactly than a local version does.
        is_same = installed and declared and installed.release == declared.release
        return installed if is_same else declared or installed

    def _current_torch(self, index: TorchIndex) -> str | None:
        """Return the version of torch that the project already gets from this index."""
        declared = self.project.declared_torch
        return declared.release if declared and index.is_at(self.project.torch_index) else None

    def _torch_version(self, index: TorchIndex) -> str:
        """Return the current torch if the wheels accept it, or else the newest within bounds."""
        wanted = [each for pick in self._all_picks for each in torch_requirements(pick.manifest)]
        current = None if self.request.upgrade else self._current_torch(index)
        if current and all(packages.accepts_torch(each, current) for each in wanted):
            return current
        return index.newest([user_bounds("torch", self.project), *(r.specifier for r in wanted)])

    def _add_torch(self, index: TorchIndex) -> None:
        version = self._torch_version(index)
        own = packages.among(self.project.pins(), "own")
        devices = set(map(packages.device_extra, self.gpus))
        devices -= {name.removeprefix("rocm-sdk-") for name in own}
        has_devices = devices <= self._torch_extras or not packages.needs_device_packages(own)
        # A project that is already set up needs no network.
        is_current = version == self._current_torch(index) and not self.project.uses_site_torch
        if not (is_current and own and has_devices):
            required = filter(self.project.requirements, packages.patterns_of("companions"))
            self._pin_torch(index, version, list(filter(index.has, required)))

    def _pin_torch(self, index: TorchIndex, version: str, companions: Sequence[str]) -> None:
        torch = index.resolve(version, self.gpus, self._torch_extras, companions)
        self.project.add_torch(index, torch)

    @property
    def _torch_extras(self) -> set[str]:
        return {extra for each in self.project.requirements("torch") for extra in each.extras}

    def _pin_cuda_builds(self, installed: Collection[LockedPackage]) -> bool:
        """Pin torch and its companions to the project's ROCm index, where PyPI's would win."""
        url = self.project.torch_index
        names = {each.name for each in packages.cuda_builds(installed, url)}
        companions = packages.among(names, "companions")
        declared = self.project.declared_torch
        if not (url and (self._index or declared) and (companions or "torch" in names)):
            return False
        uv = self.project.with_own_indexes(self._uv)
        index = self._index or TorchIndex(url, self.project.python, uv)
        offered = list(filter(index.has, companions))
        current = next((p.version for p in installed if p.name == "torch"), None)
        version = declared.release if declared and "torch" in names else current
        if not (version and (offered or "torch" in names) and index.has(f"torch=={version}")):
            return False
        self._pin_torch(index, version, offered)
        return True

    def _displace_triton(self, installed: Collection[LockedPackage]) -> bool:
        """Add an empty `triton`, if that name is required but torch's own Triton has another.

        Both packages contain the same files. pip cannot exclude a package, and uv cannot exclude
        it from just one extra, group or platform.
        """
        versions = {each.name: each.version for each in installed}
        own = [name for name in packages.among(versions, "own") if name.endswith("triton-rocm")]
        if not (own and "triton" in versions):
            return False
        version = Version(versions[own[0]]).public + packages.EMPTY_LABEL
        self.project.add_generated_wheel("triton", version)
        return version != versions["triton"]
