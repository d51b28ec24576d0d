"""Which wheels of the wheelhouse fit a project's Python, torch and targets."""

import platform
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property

from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import SpecifierSet
from packaging.version import Version

from hipbuild.base import events
from hipbuild.base.errors import MissingError
from hipbuild.base.python_range import allows_python
from hipbuild.base.wording import listed
from hipbuild.gfx.compatibility import may_run, modes_of, sibling_of
from hipbuild.gfx.releases import hip_major_of
from hipbuild.gfx.target import Target, names_of
from hipbuild.interpreter import Interpreter
from hipbuild.pytorch.hip import TorchHip
from hipbuild.pytorch.installed import release_in
from hipbuild.pytorch.packages import accepts_torch, asks_for_torch
from hipbuild.toolchain.host import glibc_version
from hipbuild.wheelhouse.manifest import Manifest
from hipbuild.wheelhouse.reader import Reader
from hipbuild.wheelhouse.status import (
    StoredBuild,
    by_index,
    current_in,
    precedence,
    release_of,
    release_order,
    target_of,
    torch_of,
)


@dataclass(frozen=True, kw_only=True)
class Pick:
    """The wheel that was chosen for some GPUs, and the index that lists it."""

    gpus: tuple[Target, ...]
    index: str
    manifest: Manifest
    builds: tuple[StoredBuild, ...]
    """The one that fits, and then that version's wheels for other Pythons."""

    @property
    def version(self) -> str:
        """The wheel's whole version, with its label."""
        return self.manifest.version


@dataclass(frozen=True, kw_only=True)
class Chooser:
    """Chooses among the wheels of one name."""

    reader: Reader
    name: str
    python: Interpreter
    torch: TorchHip | None
    torch_may_change: bool
    """A wheel that links another release of torch may have that one."""
    may_mix_releases: bool
    """Each GPU may get its own newest release."""
    how_to_build: str
    asked: SpecifierSet
    """The bounds on the command line, which must hold."""
    preferred: SpecifierSet
    """The bounds in the project, which hold if they can."""
    kept: Sequence[str] = ()
    """The versions that the project has. They stay while they fit."""
    _manifests: dict[str, Manifest] = field(default_factory=dict)

    @cached_property
    def _wheels(self) -> list[StoredBuild]:
        return [build for build in self.reader.builds(self.name) if build.kind == "wheel"]

    def choose(self, gpus: Sequence[Target]) -> list[Pick]:
        """Return one wheel for all of `gpus` if there is one, else one for each."""
        shared = self._best(gpus)
        if shared and (shared.version in self.kept or not self.kept):
            return [shared]
        each = [self._best([gpu]) for gpu in gpus]
        if shared and not all(pick and pick.version in self.kept for pick in each):
            return [shared]
        if lacking := [gpu for gpu, pick in zip(gpus, each, strict=True) if not pick]:
            raise self._nothing_fits(lacking[0])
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
            f"no release of {self.name} is there for every target: {has}",
            hint=f"allow that with --mixed-releases, or build it: {self.how_to_build}",
        )

    def _best(self, gpus: Sequence[Target]) -> Pick | None:
        ranked = []
        for build in self._wheels:
            places = [self._index_for(build, gpu) for gpu in gpus]
            index = places[0]
            if index and all(places) and self._is_meant(build, index):
                ranked.append((self._merit(build, index, gpus[0]), build, index))
        for _, build, index in sorted(ranked, key=lambda entry: entry[0], reverse=True):
            if not self._misfit(build, index):
                twins = (b for b in self._wheels if b.version == build.version and b is not build)
                builds = (build, *(twin for twin in twins if self._may_take(twin, index)))
                manifest = self._manifest(build)
                return Pick(gpus=tuple(gpus), index=index, manifest=manifest, builds=builds)
        return None

    def _is_named(self, build: StoredBuild) -> bool:
        return build.version in (*self.kept, *(each.version for each in self.asked))

    def _may_take(self, build: StoredBuild, index: str) -> bool:
        """Tell whether the build is on offer, or is not recalled and named by its whole version."""
        listing = build.listing
        is_sound = index in listing.indexes and not (listing.yanked or index in listing.withdrawn)
        return listing.offers(index) or (is_sound and self._is_named(build))

    def _index_for(self, build: StoredBuild, gpu: Target) -> str | None:
        offered = (index for index in build.listing.indexes if self._may_take(build, index))
        serving = [index for index in offered if serves(target_of(index), gpu)]
        return max(serving, key=lambda index: self._nearness(index, gpu), default=None)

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

    def _is_meant(self, build: StoredBuild, index: str) -> bool:
        # A trial with other options or another source is taken only by its whole version.
        if not self.asked.contains(build.version, prereleases=True):
            return False
        own, usual = build.variant, self._currents[index].get(build.slot, build).variant
        return self._is_named(build) or (own.options, own.source) == (usual.options, usual.source)

    def _merit(self, build: StoredBuild, index: str, gpu: Target) -> tuple[object, ...]:
        torch = self.torch
        return (
            build.version in self.kept,
            self.preferred.contains(build.version, prereleases=True),
            not (torch and torch.release and _is_for_another(torch.release, index)),
            precedence(build),
            bool(torch and build.variant.torch in (None, torch.release, str(torch.version))),
            self._nearness(index, gpu),
            Version(torch_of(index) or "0"),
            self._currents[index].get(build.slot) is build,
            build.listing.indexes[index],
            build.created,
        )

    def _manifest(self, build: StoredBuild) -> Manifest:
        if build.file not in self._manifests:
            self._manifests[build.file] = self.reader.manifest(build)
        return self._manifests[build.file]

    def _misfit(self, build: StoredBuild, index: str) -> str | None:
        python = self.python
        has_its_tag = python.can_install(build.tag)
        if not (has_its_tag and allows_python(build.requires_python, python.version)):
            return "it is not for Python {}.{}".format(*python.version)
        if not build.tag.endswith(("-any", platform.machine())):
            return f"it is not for {platform.machine()}"
        glibc = glibc_version()
        if Version(build.glibc or "0") > Version(glibc):
            return f"it needs glibc {build.glibc}, and here is {glibc}"
        torch = self.torch
        if torch and self.torch_may_change:
            torch = replace(torch, release=None)
        return _torch_misfit(self._manifest(build), index, torch) if torch else None

    def _obstacles(self, gpu: Target) -> Iterator[str]:
        for build in sorted(self._wheels, key=lambda build: build.created, reverse=True):
            for index in build.listing.places:
                if serves(target_of(index), gpu):
                    yield f"{build.version} ({build.tag}): {self._why_not(build, index)}"
                    break

    def _why_not(self, build: StoredBuild, index: str) -> str:
        if build.listing.yanked:
            return f"it is yanked: {build.listing.yanked}"
        if obstacle := build.listing.obstacle(index):
            return obstacle[1]
        if reason := self._misfit(build, index):
            return reason
        if not self.asked.contains(build.version, prereleases=True):
            return f"not {self.asked}"
        return f"it is a variant; ask for it as {self.name}=={build.version}"

    def _nothing_fits(self, gpu: Target) -> MissingError:
        held = {target_of(index) for build in self._wheels for index in build.listing.indexes}
        details = [*self._obstacles(gpu)][:6] or [f"it has that for {names_of(held)}"]
        sibling = sibling_of(gpu)
        if sibling and replace(self, kept=())._best([sibling.target]):
            details.append(f"--arch {sibling.target} would serve, with {sibling.setting} set")
        return MissingError(
            "no-fitting-artifact",
            f"the wheelhouse {self.reader} has no {self.name}{self.asked} for {gpu} that fits",
            detail="\n".join(details),
            hint=f"build it: {self.how_to_build}; --build does that for you",
        )


def torch_requirements(manifest: Manifest) -> Iterator[Requirement]:
    """Yield what a wheel requires of torch on every platform."""
    for text in filter(asks_for_torch, manifest.requires):
        with suppress(InvalidRequirement):
            requirement = Requirement(text)
            if not requirement.marker:
                yield requirement


def serves(code: Target, gpu: Target) -> bool:
    """Tell whether code for one target runs on `gpu`, whichever mode that is in."""
    return all(may_run(code, mode) for mode in modes_of(gpu))


def _is_for_another(torch_version: str, index: str) -> bool:
    return torch_of(index) not in (None, str(release_in(torch_version)))


def _torch_misfit(manifest: Manifest, index: str, torch: TorchHip) -> str | None:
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
