"""Choose the wheels that are compatible with a project's Python, torch and GPUs."""

import platform
import re
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from msgspec import UNSET
from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import SpecifierSet
from packaging.version import Version

from hipbuild.base import events
from hipbuild.base.errors import MissingError
from hipbuild.base.python_range import allows_python
from hipbuild.base.wording import listed
from hipbuild.checks.loading.user_runtime import UserRuntime
from hipbuild.gpu.binaries.alternatives import for_other_hips
from hipbuild.gpu.binaries.binary import Binary
from hipbuild.gpu.binaries.needs import Needs, needs_of
from hipbuild.gpu.binaries.scan import scan_archive
from hipbuild.gpu.targets.compatibility import may_run, modes_of, sibling_of
from hipbuild.gpu.targets.releases import hip_major_of
from hipbuild.gpu.targets.target import Target, names_of
from hipbuild.rocm.interpreter import Interpreter
from hipbuild.rocm.toolchain.host import glibc_version
from hipbuild.rocm.torch.hip import TorchHip
from hipbuild.rocm.torch.installed import release_in
from hipbuild.rocm.torch.packages import accepts_torch, asks_for_torch
from hipbuild.wheelhouse.manifest import Manifest
from hipbuild.wheelhouse.reader import Reader, local_copy
from hipbuild.wheelhouse.status import (
    INDEX_FOLDER,
    StoredBuild,
    by_index,
    current_in,
    precedence,
    release_of,
    release_order,
    target_of,
    torch_of,
)

OWN_LABEL = r"\+rocm(\..*)?\.h[0-9a-f]{8}"
"""The pattern of the local version of a wheel that hipbuild built."""


@dataclass(frozen=True, kw_only=True)
class Pick:
    """The wheel that was chosen for some GPUs, and the index that lists it."""

    gpus: tuple[Target, ...]
    index: str
    manifest: Manifest
    builds: tuple[StoredBuild, ...]
    """The compatible wheel, and then the same version's wheels for other Pythons."""

    @property
    def name(self) -> str:
        """The package's normalized name."""
        return self.builds[0].name

    @property
    def version(self) -> str:
        """The wheel's full version, including the local part."""
        return self.manifest.version

    def supports(self, minors: Sequence[int]) -> bool:
        """Return whether there is a wheel for each of these minor versions of Python."""
        tags = [build.tag for build in self.builds]
        if any(tag.startswith("py") or "-abi3-" in tag for tag in tags):
            return True
        return all(any(tag.startswith(f"cp3{minor}-") for tag in tags) for minor in minors)

    def by_python(self, minors: Sequence[int]) -> list[tuple[StoredBuild, str]]:
        """Return the wheels for these Pythons, each with the marker that selects it, if any.

        The newest wheel gets all remaining Pythons. They then fail to install it, rather than
        silently getting the package from PyPI.
        """
        own = self.builds[0]
        platform_tag = re.escape(own.tag.rpartition("-")[2])
        by_minor: dict[int, StoredBuild] = {}
        for build in self.builds:
            found = re.fullmatch(rf"cp3(\d+)-cp3\1\w*-{platform_tag}", build.tag)
            if found and int(found[1]) in minors:
                by_minor.setdefault(int(found[1]), build)
        if own not in by_minor.values():
            return [(own, "")]
        *older, newest = sorted(by_minor)
        wheels = [(by_minor[minor], f"python_version == '3.{minor}'") for minor in older]
        remaining = " and ".join(f"python_version != '3.{minor}'" for minor in older)
        return [*wheels, (by_minor[newest], remaining)]


class _Rank(NamedTuple):
    """The order of preference among wheels. The first field matters most."""

    is_pinned: bool
    is_within_bounds: bool
    is_in_index_for_torch: bool
    precedence: object
    is_built_for_torch: bool
    nearness: object
    torch_release: Version
    is_current: bool
    listed_at: object
    created: str


@dataclass(frozen=True, kw_only=True)
class Chooser:
    """Chooses among the wheels of one package. It only reads the wheelhouse."""

    reader: Reader
    name: str
    python: Interpreter
    torch: TorchHip | None
    runtime: UserRuntime | None
    """The HIP runtime that will load the wheel: torch's, or else this machine's."""
    torch_may_change: bool
    """The project may move to the release of torch that a wheel links."""
    may_mix_releases: bool
    build_command: str
    asked: SpecifierSet
    """The bounds on the command line. They always apply."""
    bounds: SpecifierSet
    """The bounds in the project. A wheel within them is preferred."""
    kept: Sequence[str] = ()
    """The pinned versions, which stay as long as they are compatible."""
    _manifests: dict[str, Manifest] = field(default_factory=dict)
    _needs: dict[str, Needs] = field(default_factory=dict)

    @cached_property
    def _wheels(self) -> list[StoredBuild]:
        return [build for build in self.reader.builds_of(self.name) if build.kind == "wheel"]

    def choose_for_project(
        self, gpus: Sequence[Target], pins: Sequence[str], *, upgrade: bool
    ) -> list[Pick]:
        """Return one wheel for all of `gpus` if there is one, or else one for each.

        The first `use` of a package replaces whatever version the project asked for. From then
        on the project's bounds apply, unless the pinned wheel is already outside them.
        """
        chooser = self
        is_bounded = all(self.bounds.contains(pin, prereleases=True) for pin in pins)
        if is_bounded and (pins or upgrade) and not self.asked:
            chooser = replace(self, asked=self.bounds)
        picks = replace(chooser, kept=() if upgrade else pins)._choose(gpus)
        versions = {pick.version for pick in picks}
        for version in sorted(versions - set(pins)):
            if not self.bounds.contains(version, prereleases=True):
                events.warn(f"{self.name} {version} is outside the project's bounds, {self.bounds}")
        if pins and not (upgrade or self.asked):
            with suppress(MissingError):
                if newer := sorted({pick.version for pick in chooser._choose(gpus)} - versions):
                    events.note(f"{self.name} is unchanged; --upgrade moves it to {listed(newer)}")
        return picks

    def _choose(self, gpus: Sequence[Target]) -> list[Pick]:
        shared = self._best(gpus)
        if shared and (shared.version in self.kept or not self.kept):
            return [shared]
        each = [self._best([gpu]) for gpu in gpus]
        if shared and not all(pick and pick.version in self.kept for pick in each):
            return [shared]
        if missing := [gpu for gpu, pick in zip(gpus, each, strict=True) if not pick]:
            raise self._no_wheel_error(missing[0])
        return self._of_one_release(list(filter(None, each)))

    def _of_one_release(self, picks: list[Pick]) -> list[Pick]:
        """Return picks of the highest release that every GPU has, unless they may differ."""
        is_settled = self.may_mix_releases or all(pick.version in self.kept for pick in picks)
        if is_settled or len({Version(pick.version).public for pick in picks}) == 1:
            return picks
        has = listed(f"{pick.gpus[0]} has {Version(pick.version).public}" for pick in picks)
        for build in sorted(self._wheels, key=precedence, reverse=True):
            release = Version(build.version).public
            narrowed = replace(self, asked=self.asked & f"=={release}")
            found = [narrowed._best(pick.gpus) for pick in picks]
            if all(found):
                events.warn(f"{self.name} is held at {release}, which every target has ({has})")
                return list(filter(None, found))
        raise MissingError(
            "no-fitting-artifact",
            f"no release of {self.name} is available for every target: {has}",
            hint=f"allow that with --mixed-releases, or build it: {self.build_command}",
        )

    def _best(self, gpus: Sequence[Target]) -> Pick | None:
        ranked = []
        for build in self._wheels:
            places = [self._index_for(build, gpu) for gpu in gpus]
            index = places[0]
            if index and all(places) and self._is_wanted(build, index):
                ranked.append((self._rank(build, index, gpus[0]), build, index))
        for _, build, index in sorted(ranked, key=lambda entry: entry[0], reverse=True):
            if not self._incompatibility(build, index):
                others = (b for b in self._wheels if b.version == build.version and b is not build)
                builds = (build, *(other for other in others if self._is_available(other, index)))
                manifest = self._manifest(build)
                return Pick(gpus=tuple(gpus), index=index, manifest=manifest, builds=builds)
        return None

    def _is_named(self, build: StoredBuild) -> bool:
        return build.version in (*self.kept, *(each.version for each in self.asked))

    def _is_available(self, build: StoredBuild, index: str) -> bool:
        """Return whether the index offers a build, or it is pinned and has not been recalled."""
        listing = build.listing
        is_valid = index in listing.indexes and not (listing.yanked or index in listing.withdrawn)
        # As with pip, `NAME==1.1` selects a variant if that release has no other build.
        is_pinned = any(str(each) == f"=={build.release}" for each in self.asked)
        is_named = self._is_named(build) or (is_pinned and not listing.obstacle(index))
        return listing.offers(index) or (is_valid and is_named)

    def _index_for(self, build: StoredBuild, gpu: Target) -> str | None:
        offered = (index for index in build.listing.indexes if self._is_available(build, index))
        usable = [index for index in offered if runs_on(target_of(index), gpu)]
        return max(usable, key=lambda index: self._nearness(index, gpu), default=None)

    def _nearness(self, index: str, gpu: Target) -> tuple[object, ...]:
        # torch's own ROCm comes first, then an older one, then a newer. Then a GPU's own code.
        release, torch = release_order(index), self.torch
        is_same_major = bool(torch and hip_major_of(release.major) == torch.major)
        gap = release.minor - torch.minor if torch and torch.minor is not None else 0
        is_own = target_of(index).processor == gpu.processor
        return is_same_major, gap <= 0, -abs(gap), is_own, release

    @cached_property
    def _currents(self) -> dict[str, dict[tuple[str, str], StoredBuild]]:
        return {index: current_in(index, each) for index, each in by_index(self._wheels).items()}

    def _is_wanted(self, build: StoredBuild, index: str) -> bool:
        # A variant, with other options or another source, must be specified by its full version.
        if not self.asked.contains(build.version, prereleases=True):
            return False
        own, usual = build.variant, self._currents[index].get(build.slot, build).variant
        return self._is_named(build) or (own.options, own.source) == (usual.options, usual.source)

    def _rank(self, build: StoredBuild, index: str, gpu: Target) -> _Rank:
        torch = self.torch
        release = str(release_in(torch.release)) if torch and torch.release else None
        own_versions = (None, torch.release, str(torch.version)) if torch else ()
        return _Rank(
            is_pinned=build.version in self.kept,
            is_within_bounds=self.bounds.contains(build.version, prereleases=True),
            is_in_index_for_torch=not release or torch_of(index) in (None, release),
            precedence=precedence(build),
            is_built_for_torch=build.variant.torch in own_versions,
            nearness=self._nearness(index, gpu),
            torch_release=Version(torch_of(index) or "0"),
            is_current=self._currents[index].get(build.slot) is build,
            listed_at=build.listing.indexes[index],
            created=build.created,
        )

    def _manifest(self, build: StoredBuild) -> Manifest:
        if build.file not in self._manifests:
            self._manifests[build.file] = self.reader.manifest(build.file)
        return self._manifests[build.file]

    def _incompatibility(self, build: StoredBuild, index: str) -> str | None:
        python = self.python
        has_its_tag = python.can_install(build.tag)
        if not (has_its_tag and allows_python(build.requires_python, python.version)):
            return "it is not for Python {}.{}".format(*python.version)
        if not build.tag.endswith(("-any", platform.machine())):
            return f"it is not for {platform.machine()}"
        glibc = glibc_version()
        if Version(build.glibc or "0") > Version(glibc):
            return f"it needs glibc {build.glibc}, and this machine has {glibc}"
        torch = self.torch
        if torch and self.torch_may_change:
            torch = replace(torch, release=None)
        conflict = torch_conflict(self._manifest(build), index, torch) if torch else None
        return conflict or self._runtime_conflict(build, index)

    def _runtime_conflict(self, build: StoredBuild, index: str) -> str | None:
        runtime, release = self.runtime, release_of(index)
        if not (runtime and release):
            return None
        manifest = self._manifest(build)
        if runtime.hip and hip_major_of(release.major) != runtime.hip[0]:
            return None
        needs = manifest.needs
        has_several = len({release_of(each) for each in build.listing.places}) > 1
        if (has_several or needs.code_formats is UNSET) and runtime.may_reject():
            needs = self._read_needs(build, runtime)
        return runtime.incompatibility(needs, [target_of(index)])

    def _read_needs(self, build: StoredBuild, runtime: UserRuntime) -> Needs:
        """Read from the wheel itself the needs of the libraries that this runtime would load.

        A manifest has the needs of all libraries together, and no formats before hipbuild 0.3.
        """
        if build.file not in self._needs:
            with local_copy(self.reader, build, Path(tempfile.gettempdir())) as path:
                binaries = [each for each in scan_archive(path) if isinstance(each, Binary)]
            unused = for_other_hips(binaries, *runtime.hip) if runtime.hip else frozenset()
            self._needs[build.file] = needs_of([b for b in binaries if b.name not in unused])
        return self._needs[build.file]

    def _reasons(self, gpu: Target) -> Iterator[str]:
        for build in sorted(self._wheels, key=lambda build: build.created, reverse=True):
            for index in build.listing.places:
                if runs_on(target_of(index), gpu):
                    yield f"{build.version} ({build.tag}): {self._why_not(build, index)}"
                    break

    def _why_not(self, build: StoredBuild, index: str) -> str:
        if build.listing.yanked:
            return f"it is yanked: {build.listing.yanked}"
        if obstacle := build.listing.obstacle(index):
            return obstacle[1]
        if reason := self._incompatibility(build, index):
            return reason
        if not self.asked.contains(build.version, prereleases=True):
            return f"not {self.asked}"
        return f"it is a variant; ask for it as {self.name}=={build.version}"

    def _no_wheel_error(self, gpu: Target) -> MissingError:
        held = {target_of(index) for build in self._wheels for index in build.listing.indexes}
        details = [*self._reasons(gpu)][:6] or [f"it has wheels for {names_of(held)}"]
        sibling = sibling_of(gpu)
        if sibling and replace(self, kept=())._best([sibling.target]):
            details.append(f"--arch {sibling.target} would work, with {sibling.setting} set")
        if self.bounds and self.asked == self.bounds:
            details.append(f"the project has these bounds; to leave them, use {self.name}==VERSION")
        return MissingError(
            "no-fitting-artifact",
            f"the wheelhouse {self.reader} has no compatible {self.name}{self.asked} for {gpu}",
            detail="\n".join(details),
            hint=f"build it: {self.build_command}; --build does that for you",
        )


def split_index_url(url: str) -> tuple[str, str] | None:
    """Return the wheelhouse and the index in a URL or path, if it is a wheelhouse's index."""
    found = re.fullmatch(rf"(.+)/({INDEX_FOLDER}/[\w-]+)/simple/?", url)
    return (found[1], found[2]) if found else None


def torch_requirements(manifest: Manifest) -> Iterator[Requirement]:
    """Yield what a wheel requires of torch on every platform."""
    for text in filter(asks_for_torch, manifest.requires):
        with suppress(InvalidRequirement):
            requirement = Requirement(text)
            if not requirement.marker:
                yield requirement


def runs_on(code: Target, gpu: Target) -> bool:
    """Return whether code for one target runs on `gpu`, in each of the GPU's modes."""
    return all(may_run(code, mode) for mode in modes_of(gpu))


def torch_conflict(manifest: Manifest, index: str, torch: TorchHip) -> str | None:
    """Return why a wheel from this index cannot be used with a torch, if it cannot."""
    release = release_of(index)
    if release and hip_major_of(release.major) != torch.major:
        return f"it is for ROCm {release}, and {torch}"
    for requirement in torch_requirements(manifest):
        if torch.release and not accepts_torch(requirement, torch.release):
            return f"it requires {requirement}, and the project's is {torch.release}"
    named_for = None if manifest.inputs.torch else manifest.variant.torch
    is_exact = manifest.promises and not manifest.promises.name_falls_back
    if named_for and is_exact and torch.version and Version(named_for) != torch.version:
        return f"its library is named for HIP {named_for}, and {torch}"
    return None
