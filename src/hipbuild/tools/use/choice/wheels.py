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
from packaging.specifiers import SpecifierSet
from packaging.version import Version

from hipbuild.base import events
from hipbuild.base.errors import MissingError
from hipbuild.base.python_range import allows_python
from hipbuild.base.wording import format_list
from hipbuild.checks.loading.user_runtime import UserRuntime
from hipbuild.gpu.binaries.alternatives import for_other_hips
from hipbuild.gpu.binaries.binary import Binary
from hipbuild.gpu.binaries.needs import Needs, needs_of
from hipbuild.gpu.binaries.scan import scan_archive
from hipbuild.gpu.targets.compatibility import sibling_of
from hipbuild.gpu.targets.releases import hip_major_of
from hipbuild.gpu.targets.target import Target, format_targets
from hipbuild.rocm.interpreter import Interpreter
from hipbuild.rocm.toolchain.host import glibc_version
from hipbuild.rocm.torch.hip import TorchHip
from hipbuild.rocm.torch.installed import release_in
from hipbuild.tools.use.choice.compatibility import runs_on, torch_conflict
from hipbuild.wheelhouse.manifest import Manifest
from hipbuild.wheelhouse.reader import Reader, local_copy
from hipbuild.wheelhouse.status import (
    INDEX_DIRECTORY,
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
"""A regular expression for the local version of a wheel that hipbuild built."""


@dataclass(frozen=True, kw_only=True)
class Pick:
    """A wheel chosen for some of a project's GPUs, and the wheelhouse index that lists it."""

    gpus: tuple[Target, ...]
    index: str
    manifest: Manifest
    builds: tuple[StoredBuild, ...]
    """The selected wheel, followed by the same version's wheels for other Pythons."""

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
        """Return (wheel, environment marker) pairs that cover these minor versions of Python.

        The marker of the wheel for the newest Python also matches every Python that has no wheel.
        Installing then fails on those versions, rather than silently using the package from PyPI.
        For example, wheels for 3.11 and 3.12 get `python_version == '3.11'` and `python_version !=
        '3.11'`.
        """
        selected = self.builds[0]
        platform_tag = re.escape(selected.tag.rpartition("-")[2])
        by_minor: dict[int, StoredBuild] = {}
        for build in self.builds:
            match = re.fullmatch(rf"cp3(\d+)-cp3\1\w*-{platform_tag}", build.tag)
            if match and int(match[1]) in minors:
                by_minor.setdefault(int(match[1]), build)
        if selected not in by_minor.values():
            return [(selected, "")]
        *older, newest = sorted(by_minor)
        wheels = [(by_minor[minor], f"python_version == '3.{minor}'") for minor in older]
        remaining = " and ".join(f"python_version != '3.{minor}'" for minor in older)
        return [*wheels, (by_minor[newest], remaining)]


class _IndexRank(NamedTuple):
    """A sort key for how well a wheelhouse index matches a torch and a GPU. Higher is better.

    An index for torch's own ROCm version is best, then older versions, then newer ones. Within one
    version, code built for the exact GPU is preferred over code that is only compatible with it.
    """

    has_same_hip_major: bool
    is_not_newer_than_torch: bool
    minor_closeness: int
    is_for_exact_gpu: bool
    rocm_release: object


class _Rank(NamedTuple):
    """The sort key for candidate wheels. Earlier fields take priority, and higher is better."""

    is_pinned: bool
    is_within_bounds: bool
    is_in_index_for_torch: bool
    precedence: object
    is_built_for_torch: bool
    index_rank: _IndexRank
    torch_release: Version
    is_current: bool
    listed_at: object
    created: str


@dataclass(frozen=True, kw_only=True)
class Chooser:
    """Selects the best of a package's wheels in the wheelhouse for a project."""

    reader: Reader
    name: str
    python: Interpreter
    torch: TorchHip | None
    runtime: UserRuntime | None
    """The HIP runtime that will load the wheel: torch's, or else this machine's."""
    torch_may_change: bool
    """Whether the project may switch to the torch version that a wheel was built against."""
    may_mix_releases: bool
    build_hint: str
    requested: SpecifierSet
    """The version specifier from the command line. A wheel must satisfy it."""
    bounds: SpecifierSet
    """The version range that the project requires. A wheel within the range is preferred."""
    pinned: Sequence[str] = ()
    """The versions that the project pins now. They are kept as long as they are compatible."""
    _manifests: dict[str, Manifest] = field(default_factory=dict)
    _needs: dict[str, Needs] = field(default_factory=dict)

    @cached_property
    def _wheels(self) -> list[StoredBuild]:
        return [build for build in self.reader.builds_of(self.name) if build.kind == "wheel"]

    def choose_for_project(
        self, gpus: Sequence[Target], pins: Sequence[str], *, upgrade: bool
    ) -> list[Pick]:
        """Return one wheel for all of `gpus` if there is one, or else one wheel per GPU.

        `pins` are the versions that the project pins now. When a package is first added, the wheel
        may be outside the version range that the project requires. On later runs it must be inside
        that range, unless the pinned wheel is already outside it.
        """
        chooser = self
        is_bounded = all(self.bounds.contains(pin, prereleases=True) for pin in pins)
        if is_bounded and (pins or upgrade) and not self.requested:
            chooser = replace(self, requested=self.bounds)
        picks = replace(chooser, pinned=() if upgrade else pins)._choose(gpus)
        versions = {pick.version for pick in picks}
        for version in sorted(versions - set(pins)):
            if not self.bounds.contains(version, prereleases=True):
                events.warn(f"{self.name} {version} is outside the project's bounds, {self.bounds}")
        if pins and not (upgrade or self.requested):
            with suppress(MissingError):
                latest = {pick.version for pick in chooser._choose(gpus)}
                if newer := sorted(latest - versions):
                    events.note(
                        f"{self.name} is unchanged; use --upgrade to get {format_list(newer)}"
                    )
        return picks

    def _choose(self, gpus: Sequence[Target]) -> list[Pick]:
        shared = self._best(gpus)
        if shared and (shared.version in self.pinned or not self.pinned):
            return [shared]
        per_gpu = [self._best([gpu]) for gpu in gpus]
        if shared and not all(pick and pick.version in self.pinned for pick in per_gpu):
            return [shared]
        if missing := [gpu for gpu, pick in zip(gpus, per_gpu, strict=True) if not pick]:
            raise self._no_wheel_error(missing[0])
        return self._align_releases(list(filter(None, per_gpu)))

    def _align_releases(self, picks: list[Pick]) -> list[Pick]:
        """Make the wheels for different GPUs share one public version, the highest they all have.

        `picks` is returned unchanged with --mixed-releases, or if the project already pins them.
        """
        may_differ = self.may_mix_releases or all(pick.version in self.pinned for pick in picks)
        if may_differ or len({Version(pick.version).public for pick in picks}) == 1:
            return picks
        summary = format_list(
            f"{pick.gpus[0]} has {Version(pick.version).public}" for pick in picks
        )
        for build in sorted(self._wheels, key=precedence, reverse=True):
            release = Version(build.version).public
            narrowed = replace(self, requested=self.requested & f"=={release}")
            found = [narrowed._best(pick.gpus) for pick in picks]
            if all(found):
                events.warn(f"{self.name} is held at {release}, which all targets have ({summary})")
                return list(filter(None, found))
        raise MissingError(
            "no-fitting-artifact",
            f"no release of {self.name} is available for every target: {summary}",
            hint=f"add --mixed-releases to allow this, or {self.build_hint}",
        )

    def _best(self, gpus: Sequence[Target]) -> Pick | None:
        ranked = []
        for build in self._wheels:
            indexes = [self._index_for(build, gpu) for gpu in gpus]
            index = indexes[0]
            if index and all(indexes) and self._matches_request(build, index):
                ranked.append((self._rank(build, index, gpus[0]), build, index))
        for _, build, index in sorted(ranked, key=lambda entry: entry[0], reverse=True):
            if not self._incompatibility(build, index):
                others = (b for b in self._wheels if b.version == build.version and b is not build)
                builds = (build, *(b for b in others if self._is_available(b, index)))
                manifest = self._manifest(build)
                return Pick(gpus=tuple(gpus), index=index, manifest=manifest, builds=builds)
        return None

    def _is_requested_exactly(self, build: StoredBuild) -> bool:
        return build.version in (*self.pinned, *(clause.version for clause in self.requested))

    def _is_available(self, build: StoredBuild, index: str) -> bool:
        """Return whether a build may be selected from a wheelhouse index.

        A build that the index does not offer by default still qualifies if its version is pinned or
        requested exactly, unless it has been yanked or withdrawn.
        """
        listing = build.listing
        is_valid = index in listing.indexes and not (listing.yanked or index in listing.withdrawn)
        # As with pip, `NAME==1.1` selects a variant if that release has no other build.
        is_exact_release = any(str(clause) == f"=={build.release}" for clause in self.requested)
        is_selected = is_exact_release and not listing.obstacle(index)
        is_requested = is_selected or self._is_requested_exactly(build)
        return listing.offers(index) or (is_valid and is_requested)

    def _index_for(self, build: StoredBuild, gpu: Target) -> str | None:
        offered = (index for index in build.listing.indexes if self._is_available(build, index))
        usable = [index for index in offered if runs_on(target_of(index), gpu)]
        return max(usable, key=lambda index: self._index_rank(index, gpu), default=None)

    def _index_rank(self, index: str, gpu: Target) -> _IndexRank:
        release = release_order(index)
        torch = self.torch
        gap = release.minor - torch.minor if torch and torch.minor is not None else 0
        return _IndexRank(
            has_same_hip_major=bool(torch and hip_major_of(release.major) == torch.major),
            is_not_newer_than_torch=gap <= 0,
            minor_closeness=-abs(gap),
            is_for_exact_gpu=target_of(index).processor == gpu.processor,
            rocm_release=release,
        )

    @cached_property
    def _current_builds(self) -> dict[str, dict[tuple[str, str], StoredBuild]]:
        return {
            index: current_in(index, builds) for index, builds in by_index(self._wheels).items()
        }

    def _matches_request(self, build: StoredBuild, index: str) -> bool:
        # A variant, with other options or another source, must be specified by its full version.
        if not self.requested.contains(build.version, prereleases=True):
            return False
        variant = build.variant
        current = self._current_builds[index].get(build.slot, build).variant
        is_current_variant = (variant.options, variant.source) == (current.options, current.source)
        return is_current_variant or self._is_requested_exactly(build)

    def _rank(self, build: StoredBuild, index: str, gpu: Target) -> _Rank:
        torch = self.torch
        release = str(release_in(torch.release)) if torch and torch.release else None
        own_versions = (None, torch.release, str(torch.version)) if torch else ()
        return _Rank(
            is_pinned=build.version in self.pinned,
            is_within_bounds=self.bounds.contains(build.version, prereleases=True),
            is_in_index_for_torch=not release or torch_of(index) in (None, release),
            precedence=precedence(build),
            is_built_for_torch=build.variant.torch in own_versions,
            index_rank=self._index_rank(index, gpu),
            torch_release=Version(torch_of(index) or "0"),
            is_current=self._current_builds[index].get(build.slot) is build,
            listed_at=build.listing.indexes[index],
            created=build.created,
        )

    def _manifest(self, build: StoredBuild) -> Manifest:
        if build.file not in self._manifests:
            self._manifests[build.file] = self.reader.manifest(build.file)
        return self._manifests[build.file]

    def _incompatibility(self, build: StoredBuild, index: str) -> str | None:
        python = self.python
        supports_tag = python.can_install(build.tag)
        if not (supports_tag and allows_python(build.requires_python, python.version)):
            return "it is not compatible with Python {}.{}".format(*python.version)
        if not build.tag.endswith(("-any", platform.machine())):
            return f"it is not compatible with {platform.machine()}"
        glibc = glibc_version()
        if Version(build.glibc or "0") > Version(glibc):
            return f"it requires glibc {build.glibc}, but this machine has {glibc}"
        torch = self.torch
        if torch and self.torch_may_change:
            torch = replace(torch, release=None)
        conflict = torch_conflict(self._manifest(build), index, torch) if torch else None
        return conflict or self._runtime_conflict(build, index)

    def _runtime_conflict(self, build: StoredBuild, index: str) -> str | None:
        runtime = self.runtime
        release = release_of(index)
        if not (runtime and release):
            return None
        manifest = self._manifest(build)
        if runtime.hip and hip_major_of(release.major) != runtime.hip[0]:
            return None
        needs = manifest.needs
        has_several_rocms = len({release_of(place) for place in build.listing.places}) > 1
        if (has_several_rocms or needs.code_formats is UNSET) and runtime.may_reject():
            needs = self._read_needs(build, runtime)
        return runtime.incompatibility(needs, [target_of(index)])

    def _read_needs(self, build: StoredBuild, runtime: UserRuntime) -> Needs:
        """Scan a wheel for what its libraries require of `runtime`.

        Libraries for other HIP versions are skipped. The wheel's manifest cannot be used instead:
        it combines the requirements of all libraries, and before hipbuild 0.3 it did not record
        code object formats.
        """
        if build.file not in self._needs:
            with local_copy(self.reader, build, Path(tempfile.gettempdir())) as path:
                binaries = [entry for entry in scan_archive(path) if isinstance(entry, Binary)]
            unused = for_other_hips(binaries, *runtime.hip) if runtime.hip else frozenset()
            self._needs[build.file] = needs_of([b for b in binaries if b.name not in unused])
        return self._needs[build.file]

    def _rejections(self, gpu: Target) -> Iterator[str]:
        for build in sorted(self._wheels, key=lambda build: build.created, reverse=True):
            for index in build.listing.places:
                if runs_on(target_of(index), gpu):
                    yield f"{build.version} ({build.tag}): {self._rejection_reason(build, index)}"
                    break

    def _rejection_reason(self, build: StoredBuild, index: str) -> str:
        if build.listing.yanked:
            return f"it is yanked: {build.listing.yanked}"
        if obstacle := build.listing.obstacle(index):
            return obstacle[1]
        if reason := self._incompatibility(build, index):
            return reason
        if not self.requested.contains(build.version, prereleases=True):
            return f"it does not match {self.requested}"
        return f"it is a variant; request it as {self.name}=={build.version}"

    def _no_wheel_error(self, gpu: Target) -> MissingError:
        available = {target_of(index) for build in self._wheels for index in build.listing.indexes}
        details = [*self._rejections(gpu)][:6] or [f"it has wheels for {format_targets(available)}"]
        sibling = sibling_of(gpu)
        if sibling and replace(self, pinned=())._best([sibling.target]):
            details.append(f"--arch {sibling.target} would work, with {sibling.setting} set")
        if self.bounds and self.requested == self.bounds:
            details.append(f"to override the project's bounds, specify {self.name}==VERSION")
        return MissingError(
            "no-fitting-artifact",
            f"the wheelhouse {self.reader} has no compatible {self.name}{self.requested} for {gpu}",
            detail="\n".join(details),
            hint=self.build_hint,
        )


def split_index_url(url: str) -> tuple[str, str] | None:
    """Split an index URL into (wheelhouse, index name). Return None if it is not a wheelhouse's."""
    match = re.fullmatch(rf"(.+)/({INDEX_DIRECTORY}/[\w-]+)/simple/?", url)
    return (match[1], match[2]) if match else None
