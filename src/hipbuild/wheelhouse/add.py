"""`hipbuild index add`: list anyone's wheel according to its contents. None of its code runs."""

import re
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote

import msgspec
from packaging.version import Version

from hipbuild.base import events, files
from hipbuild.base.errors import CheckError, HipbuildError, InputError, as_hipbuild_error
from hipbuild.base.records import read_record
from hipbuild.base.wording import listed
from hipbuild.checks.artifact import OpenArtifact, open_artifact
from hipbuild.checks.options import CheckOptions
from hipbuild.checks.result import Check, failures
from hipbuild.checks.runner import CheckRun, check_by_reading
from hipbuild.checks.table import row_of
from hipbuild.gpu.binaries.binary import Binary
from hipbuild.gpu.binaries.fit import fit_of_all
from hipbuild.gpu.binaries.inspection import check_can_be_opened
from hipbuild.gpu.binaries.needs import needs_of
from hipbuild.gpu.targets.compatibility import may_run, members_of
from hipbuild.gpu.targets.releases import hip_major_of
from hipbuild.gpu.targets.target import Target, names_of
from hipbuild.wheelhouse.index import offer_all
from hipbuild.wheelhouse.inputs import PROVENANCE_FILE, Provenance
from hipbuild.wheelhouse.manifest import Manifest, Packaged, Variant, manifest_of_file
from hipbuild.wheelhouse.status import index_for
from hipbuild.wheelhouse.store import WheelhouseFolder

_RELEASE_IN_PATH = re.compile(r"/(?:rocm|core)-(\d+\.\d+)")
_RELEASE = re.compile(r"rocm\.?(?:sdk)?(\d{1,3}\.\d{1,3})(?!\d)")
# A processor, a generic target, or a family as AMD names it: gfx90a, gfx11generic, gfx110x.
_TARGET = re.compile(r"gfx(?:\d[\d.]*generic|\d+x(?!nack)|\d\d[\da-f]\d?)")
_OWN_WITH_CODE = re.compile(
    r"rocm(\.\d+\.\d+)?(\.torch\.\d+\.\d+)?\.(?P<targets>gfx\w+|multi)\.h[0-9a-f]{8}"
)


@dataclass(frozen=True, kw_only=True)
class Added:
    """A wheel that `index add` has published, or would publish."""

    path: Path
    name: str
    version: str
    sha256: str
    targets: tuple[str, ...]
    indexes: tuple[str, ...]
    checks: tuple[Check, ...]


@dataclass(frozen=True, kw_only=True)
class Adder:
    """Publishes wheels as the flags of one `index add` ask."""

    house: WheelhouseFolder
    options: CheckOptions
    temporary_directory: Callable[[], AbstractContextManager[Path]]
    default_targets: Sequence[Target]
    asked: Sequence[Target]
    """The GPUs to list a wheel for, or none for all that it has code for."""
    release: str | None
    dry_run: bool

    def add_all(self, paths: Sequence[Path]) -> Iterator[Added | HipbuildError]:
        """Yield each wheel once it is listed, or its error. A missing path is raised at once."""
        if self.release and not re.fullmatch(r"\d+\.\d+(\.\d+)?", self.release, re.ASCII):
            message = f"{self.release} is not a ROCm release"
            raise InputError("bad-usage", message, hint="write it as in --rocm 7.2")
        projects: dict[str, dict[str, Added]] = {}
        for wheel in [wheel for path in paths for wheel in _wheels_at(path)]:
            try:
                with self.temporary_directory() as scratch:
                    added = self._add(wheel, scratch)
                projects.setdefault(added.name, {})[wheel.name] = added
            except (HipbuildError, OSError) as error:
                yield as_hipbuild_error(error)
        for name, wheels in projects.items():
            places = [(file, index) for file in wheels for index in wheels[file].indexes]
            try:
                if not self.dry_run:
                    offer_all(self.house, name, places)
                yield from wheels.values()
            except (HipbuildError, OSError) as error:
                yield as_hipbuild_error(error)

    def _add(self, path: Path, scratch: Path) -> Added:
        artifact = open_artifact(path, scratch)
        wheel, provenance = artifact.wheel, _provenance_in(artifact)
        if not (wheel and wheel.version) or wheel.identity_faults:
            fault = wheel.identity_faults[0] if wheel else "it is not a zip file"
            raise InputError("bad-wheel", f"{path}: {fault}", hint=_hint_for(path))
        checks = self._checked(path, artifact, scratch)
        built_with = provenance.rocm if provenance else None
        _check_label(path, wheel.version, artifact, built_with)
        places = self._places(path, wheel.version, artifact, built_with)
        tag = "-".join(path.stem.split("-")[-3:])
        file = Packaged(path=path, name=wheel.name, version=str(wheel.version), tag=tag)
        held = tuple(map(str, sorted(artifact.targets)))
        variant = Variant(options={}, source="added", targets=held, torch=None)
        releases = filter(None, (release for release, _ in places))
        try:
            manifest = msgspec.structs.replace(
                manifest_of_file(file, variant, artifact.needs, provenance),
                rocm=max(releases, key=Version, default=None),
                checks=tuple(checks),
            )
            manifest = msgspec.json.decode(msgspec.json.encode(manifest), type=Manifest)
        except (ValueError, msgspec.ValidationError) as error:
            message = f"{path} cannot be recorded: {error}"
            raise InputError("bad-wheel", message, hint=_hint_for(path)) from error
        self._store(path, manifest)
        indexes = (index_for(rocm, target, manifest.pinned_torch) for rocm, target in places)
        return Added(
            path=self.house.path_of(manifest),
            name=manifest.name,
            version=manifest.version,
            sha256=manifest.sha256,
            targets=tuple(map(str, sorted({target for _, target in places}))),
            indexes=tuple(dict.fromkeys(indexes)),
            checks=manifest.checks,
        )

    def _checked(self, path: Path, artifact: OpenArtifact, scratch: Path) -> list[Check]:
        run = CheckRun(artifact=artifact, options=self.options, scratch=scratch)
        check_by_reading(run)
        checks = [check for check in run.results if artifact.targets or check.name != "device-code"]
        for check in failures(checks):
            row = row_of(check)
            if row and row.on_failure == "refuse any":
                message = f"{path} is refused: {check.detail}"
                raise CheckError("check-failed", message, hint="get or build the wheel again")
            events.warn(f"{path.name} fails the check {check.name}: {check.detail}")
        return checks

    def _store(self, path: Path, manifest: Manifest) -> None:
        house, stored = self.house, self.house.path_of(manifest)
        if not (self.dry_run or (stored.exists() and house.exists)):
            house.check_writable()
            house.add_file(path)
        if stored.exists() and files.sha256_of(stored) != manifest.sha256:
            raise CheckError(
                "name-taken",
                f"the wheelhouse has another file named {path.name}",
                hint="installers would keep the old bytes: give the new wheel another version",
            )
        if not self.dry_run:
            house.add_manifest(manifest)

    def _places(
        self, path: Path, version: Version, artifact: OpenArtifact, built_with: str | None
    ) -> list[tuple[str | None, Target]]:
        """Return the releases and targets to list it for. Each release may have its own library."""
        if not artifact.targets:
            return [(None, target) for target in self._stated_targets(path, artifact)]
        majors = artifact.needs.hip_majors
        if self.release and majors and hip_major_of(Version(self.release).major) not in majors:
            raise InputError(
                "bad-usage",
                f"{path} needs HIP {max(majors)}, which ROCm {self.release} does not have",
                hint="correct --rocm, or leave it out",
            )
        groups = _targets_by_release(artifact, self.release or built_with, _release_in(version))
        if majors and not any(groups):  # Without HIP they are code objects, for any ROCm.
            raise InputError(
                "unknown-release",
                f"{path} needs HIP {max(majors)}, but does not state which ROCm release it is for",
                hint=f"specify the release that it was built with, as in --rocm {max(majors)}.2",
            )
        places = [
            (".".join(release.split(".")[:2]) if release else None, target)
            for release, targets in groups.items()
            for target in targets
            if target.processor.startswith("gfx")
            if not self.asked or any(may_run(target, gpu) for gpu in self.asked)
        ]
        if not places:
            raise CheckError(
                "no-fitting-code",
                f"{path} has code for {names_of(artifact.targets)}, and none in every library "
                f"for {names_of(self.asked) if self.asked else 'one target'}",
                hint=f"see: hipbuild inspect {path}",
            )
        return places

    def _stated_targets(self, path: Path, artifact: OpenArtifact) -> Sequence[Target]:
        if needs_of(artifact.binaries).of("other-gpus"):
            raise CheckError(
                "no-fitting-code",
                f"{path} is built for other GPUs, and has no code for AMD's",
                hint="get its ROCm build, or build one with `hipbuild wheel`",
            )
        targets = self.asked or self.default_targets
        if not targets:
            raise InputError(
                "no-target",
                f"{path} has no device code to tell its targets by",
                hint="name the GPUs to list it for, as in --arch gfx90a",
            )
        return targets


def _targets_by_release(
    artifact: OpenArtifact, stated: str | None, default: str | None
) -> dict[str | None, list[Target]]:
    """Return the targets that all libraries of each ROCm release have code for.

    A library's release is `stated`, or else the one in its RUNPATH, or else `default`.
    """
    groups: dict[str | None, list[Binary]] = {}
    for binary in (binary for binary in artifact.in_use if binary.targets):
        search_path = binary.linkage.search_path if binary.linkage else ()
        found = _RELEASE_IN_PATH.search(":".join(search_path))
        groups.setdefault(stated or (found[1] if found else default), []).append(binary)
    # The libraries that state their release load those that do not.
    shared = groups.pop(None, []) if any(groups) else []
    return {release: _common_targets(binaries + shared) for release, binaries in groups.items()}


def _common_targets(binaries: Sequence[Binary]) -> list[Target]:
    targets = sorted({target for binary in binaries for target in binary.targets})
    return [target for target in targets if not fit_of_all(binaries, target).lacks_code]


def _check_label(path: Path, version: Version, artifact: OpenArtifact, rocm: str | None) -> None:
    """Refuse a wheel whose name promises a target or a ROCm that its code is not for."""
    groups = _targets_by_release(artifact, None, None)
    targets = {target for each in groups.values() for target in each}
    releases = {rocm} if rocm else set(filter(None, groups))
    majors = artifact.needs.hip_majors
    if claims := list(_false_claims(version, targets, releases, majors)):
        named = [f"ROCm {release}" for release in sorted(releases)]
        built_with = named or [f"HIP {major}" for major in sorted(majors)]
        raise CheckError(
            "false-label",
            f"{path} is labelled for {listed(claims)}, and has code for "
            + ", with ".join([names_of(targets), *built_with]),
            hint="get the right wheel, or build it again with a version that tells what it holds",
        )


def _hint_for(path: Path) -> str:
    # curl keeps %2B in a name, and a browser numbers a second copy.
    name = re.sub(r" ?\(\d+\)(?=\.whl$)", "", unquote(path.name))
    return f"rename it to {name}" if name != path.name else "get or build the wheel again"


def _wheels_at(path: Path) -> list[Path]:
    check_can_be_opened(path)
    # macOS puts a ._NAME.whl beside each wheel on a share.
    found = sorted(path.glob("[!.]*.whl")) if path.is_dir() else [path]
    wheels = [each for each in found if each.suffix == ".whl"]
    if not wheels:
        message = f"{path} is not a wheel or a directory of wheels"
        raise InputError("bad-wheel", message, hint="name a .whl file")
    return wheels


def _provenance_in(artifact: OpenArtifact) -> Provenance | None:
    # A wheel that hipbuild built elsewhere says how it was built.
    for path in artifact.root.glob(f"*.dist-info/{PROVENANCE_FILE}"):
        with suppress(HipbuildError):
            provenance = read_record(path, Provenance)
            return provenance if provenance.is_consistent else None
    return None


def _release_in(version: Version) -> str | None:
    """Return the ROCm release that a local version names, if it names one."""
    found = _RELEASE.search(version.local or "")
    return found[1] if found else None


def _false_claims(
    version: Version, targets: Collection[Target], releases: Collection[str], majors: set[int]
) -> Iterator[str]:
    """Yield what a local version such as +rocm.7.2.gfx90a names, and the code is not for.

    `releases` are those that the code states, and `majors` the versions of HIP that it loads.
    """
    label = version.local or ""
    own = _OWN_WITH_CODE.fullmatch(label)
    if not (targets or own):
        return  # Another builder may name the GPUs of a wheel that compiles at run time.
    served = {name for target in targets for name in (target.processor, *members_of(target))}
    for named in _TARGET.findall(label):
        wanted = re.sub("x$", ".", named.replace(".", ""))
        if not any(re.fullmatch(wanted, name.replace("-", "")) for name in served):
            yield named
    if own and own["targets"] == "multi" and not targets:
        yield "several targets"
    if release := _release_in(version):
        is_other_hip = majors and hip_major_of(Version(release).major) not in majors
        if is_other_hip or (releases and release not in releases):
            yield f"ROCm {release}"
