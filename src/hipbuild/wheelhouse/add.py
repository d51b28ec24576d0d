"""`hipbuild index add`: publish a prebuilt wheel to the indexes that match its GPU code.

The wheel is only read. None of its code is run.
"""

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
from hipbuild.base.wording import format_list
from hipbuild.checks.artifact import OpenArtifact, open_artifact
from hipbuild.checks.options import CheckOptions
from hipbuild.checks.result import Check, failures
from hipbuild.checks.runner import CheckRun, check_by_reading
from hipbuild.checks.table import row_of
from hipbuild.gpu.binaries.binary import Binary
from hipbuild.gpu.binaries.gpu_support import fit_of_all
from hipbuild.gpu.binaries.inspection import check_can_be_opened
from hipbuild.gpu.binaries.needs import needs_of
from hipbuild.gpu.targets.compatibility import may_run, members_of
from hipbuild.gpu.targets.releases import hip_major_of
from hipbuild.gpu.targets.target import Target, format_targets
from hipbuild.wheelhouse.index import offer_all
from hipbuild.wheelhouse.inputs import PROVENANCE_FILE, Provenance
from hipbuild.wheelhouse.manifest import Manifest, Packaged, Variant, manifest_of_file
from hipbuild.wheelhouse.status import index_for
from hipbuild.wheelhouse.store import LocalWheelhouse

_RELEASE_IN_PATH = re.compile(r"/(?:rocm|core)-(\d+\.\d+)")
_RELEASE = re.compile(r"rocm\.?(?:sdk)?(\d{1,3}\.\d{1,3})(?!\d)")
# A processor, a generic target, or a family as AMD names it: gfx90a, gfx11generic, gfx110x.
_TARGET = re.compile(r"gfx(?:\d[\d.]*generic|\d+x(?!nack)|\d\d[\da-f]\d?)")
_HIPBUILD_LOCAL_VERSION = re.compile(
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
    """Publishes wheels with the options of one `index add` command."""

    wheelhouse: LocalWheelhouse
    options: CheckOptions
    temporary_directory: Callable[[], AbstractContextManager[Path]]
    default_targets: Sequence[Target]
    requested_targets: Sequence[Target]
    """The GPUs to list a wheel for. If empty, every GPU that the wheel has code for."""
    release: str | None
    dry_run: bool

    def add_all(self, paths: Sequence[Path]) -> Iterator[Added | HipbuildError]:
        """Publish the wheels at `paths`, and yield a result or an error for each wheel.

        A path is a wheel or a directory of wheels. Any other path raises an error before anything
        is published.
        """
        if self.release and not re.fullmatch(r"\d+\.\d+(\.\d+)?", self.release, re.ASCII):
            message = f"{self.release} is not a valid ROCm release"
            raise InputError("bad-usage", message, hint="specify a version, as in --rocm 7.2")
        projects: dict[str, dict[str, Added]] = {}
        for wheel in [wheel for path in paths for wheel in _wheels_at(path)]:
            try:
                with self.temporary_directory() as temp_dir:
                    added = self._add(wheel, temp_dir)
                projects.setdefault(added.name, {})[wheel.name] = added
            except (HipbuildError, OSError) as error:
                yield as_hipbuild_error(error)
        for name, wheels in projects.items():
            places = [(file, index) for file in wheels for index in wheels[file].indexes]
            try:
                if not self.dry_run:
                    offer_all(self.wheelhouse, name, places)
                yield from wheels.values()
            except (HipbuildError, OSError) as error:
                yield as_hipbuild_error(error)

    def _add(self, path: Path, temp_dir: Path) -> Added:
        artifact = open_artifact(path, temp_dir)
        wheel = artifact.wheel
        provenance = _provenance_in(artifact)
        if not (wheel and wheel.version) or wheel.identity_problems:
            problem = wheel.identity_problems[0] if wheel else "it is not a zip file"
            raise InputError("bad-wheel", f"{path}: {problem}", hint=_bad_wheel_hint(path))
        checks = self._run_checks(path, artifact, temp_dir)
        built_with = provenance.rocm if provenance else None
        _check_local_version(path, wheel.version, artifact, built_with)
        places = self._places(path, wheel.version, artifact, built_with)
        tag = "-".join(path.stem.split("-")[-3:])
        file = Packaged(path=path, name=wheel.name, version=str(wheel.version), tag=tag)
        targets = tuple(map(str, sorted(artifact.targets)))
        variant = Variant(options={}, source="added", targets=targets, torch=None)
        releases = filter(None, (release for release, _ in places))
        try:
            manifest = msgspec.structs.replace(
                manifest_of_file(file, variant, artifact.needs, provenance),
                rocm=max(releases, key=Version, default=None),
                checks=tuple(checks),
            )
            manifest = msgspec.json.decode(msgspec.json.encode(manifest), type=Manifest)
        except (ValueError, msgspec.ValidationError) as error:
            message = f"failed to create a manifest for {path}: {error}"
            raise InputError("bad-wheel", message, hint=_bad_wheel_hint(path)) from error
        self._store(path, manifest)
        indexes = (index_for(rocm, target, manifest.pinned_torch) for rocm, target in places)
        return Added(
            path=self.wheelhouse.path_of(manifest),
            name=manifest.name,
            version=manifest.version,
            sha256=manifest.sha256,
            targets=tuple(map(str, sorted({target for _, target in places}))),
            indexes=tuple(dict.fromkeys(indexes)),
            checks=manifest.checks,
        )

    def _run_checks(self, path: Path, artifact: OpenArtifact, temp_dir: Path) -> list[Check]:
        run = CheckRun(artifact=artifact, options=self.options, temp_dir=temp_dir)
        check_by_reading(run)
        checks = [check for check in run.results if artifact.targets or check.name != "device-code"]
        for check in failures(checks):
            row = row_of(check)
            if row and row.on_failure == "refuse any":
                message = f"cannot add {path}: {check.detail}"
                raise CheckError("check-failed", message, hint="download or build the wheel again")
            events.warn(f"{path.name} fails the check {check.name}: {check.detail}")
        return checks

    def _store(self, path: Path, manifest: Manifest) -> None:
        wheelhouse = self.wheelhouse
        stored = wheelhouse.path_of(manifest)
        if not (self.dry_run or (stored.exists() and wheelhouse.exists)):
            wheelhouse.check_writable()
            wheelhouse.add_file(path)
        if stored.exists() and files.sha256_of(stored) != manifest.sha256:
            raise CheckError(
                "name-taken",
                f"the wheelhouse already has a different file named {path.name}",
                hint="give the new wheel a different version, since installers cache the old file",
            )
        if not self.dry_run:
            wheelhouse.add_manifest(manifest)

    def _places(
        self, path: Path, version: Version, artifact: OpenArtifact, built_with: str | None
    ) -> list[tuple[str | None, Target]]:
        """Return the (ROCm release, GPU target) pair of each index that should list a wheel.

        The release is None if the wheel works with any ROCm. `built_with` is the ROCm release in
        the wheel's embedded build record, if it has one.
        """
        if not artifact.targets:
            return [(None, target) for target in self._stated_targets(path, artifact)]
        majors = artifact.needs.hip_majors
        if self.release and majors and hip_major_of(Version(self.release).major) not in majors:
            raise InputError(
                "bad-usage",
                f"{path} requires HIP {max(majors)}, which ROCm {self.release} does not provide",
                hint="correct --rocm, or omit it",
            )
        groups = _targets_by_release(artifact, self.release or built_with, _release_in(version))
        if majors and not any(groups):  # Code objects that do not link HIP work with any ROCm.
            raise InputError(
                "unknown-release",
                f"{path} requires HIP {max(majors)}, but its ROCm release cannot be determined",
                hint=f"specify the release that it was built with, as in --rocm {max(majors)}.2",
            )
        places = [
            (".".join(release.split(".")[:2]) if release else None, target)
            for release, targets in groups.items()
            for target in targets
            if target.processor.startswith("gfx")
            if not self.requested_targets
            or any(may_run(target, gpu) for gpu in self.requested_targets)
        ]
        if not places:
            requested = self.requested_targets
            wanted = format_targets(requested) if requested else "the same target"
            raise CheckError(
                "no-fitting-code",
                f"{path} has code for {format_targets(artifact.targets)}, but not every library "
                f"supports {wanted}",
                hint=f"see: hipbuild inspect {path}",
            )
        return places

    def _stated_targets(self, path: Path, artifact: OpenArtifact) -> Sequence[Target]:
        if needs_of(artifact.binaries).of("other-gpus"):
            raise CheckError(
                "no-fitting-code",
                f"{path} is built for another vendor's GPUs, and has no AMD GPU code",
                hint="download its ROCm build, or build one with `hipbuild wheel`",
            )
        targets = self.requested_targets or self.default_targets
        if not targets:
            raise InputError(
                "no-target",
                f"{path} has no device code, so its targets cannot be determined",
                hint="specify the GPUs to list it for, as in --arch gfx90a",
            )
        return targets


def _targets_by_release(
    artifact: OpenArtifact, stated: str | None, default: str | None
) -> dict[str | None, list[Target]]:
    """Group a wheel's libraries by ROCm release, and return each group's common GPU targets.

    A library's release is `stated` if given, else the release in its RUNPATH, else `default`.
    """
    groups: dict[str | None, list[Binary]] = {}
    for binary in (binary for binary in artifact.in_use if binary.targets):
        search_path = binary.linkage.search_path if binary.linkage else ()
        found = _RELEASE_IN_PATH.search(":".join(search_path))
        groups.setdefault(stated or (found[1] if found else default), []).append(binary)
    # Libraries with no known release are loaded by the others, so they count for every release.
    shared = groups.pop(None, []) if any(groups) else []
    return {release: _common_targets(binaries + shared) for release, binaries in groups.items()}


def _common_targets(binaries: Sequence[Binary]) -> list[Target]:
    targets = sorted({target for binary in binaries for target in binary.targets})
    return [target for target in targets if not fit_of_all(binaries, target).lacks_code]


def _check_local_version(
    path: Path, version: Version, artifact: OpenArtifact, rocm: str | None
) -> None:
    """Reject a wheel whose local version claims a target or a ROCm that it was not built for."""
    groups = _targets_by_release(artifact, None, None)
    targets = {target for group in groups.values() for target in group}
    releases = {rocm} if rocm else set(filter(None, groups))
    majors = artifact.needs.hip_majors
    if claims := list(_false_claims(version, targets, releases, majors)):
        rocm_names = [f"ROCm {release}" for release in sorted(releases)]
        built_with = rocm_names or [f"HIP {major}" for major in sorted(majors)]
        raise CheckError(
            "false-label",
            f"{path} has a local version for {format_list(claims)}, but contains code for "
            + ", with ".join([format_targets(targets), *built_with]),
            hint="download the correct wheel, or rebuild it with a version that matches its code",
        )


def _bad_wheel_hint(path: Path) -> str:
    # curl leaves %2B in the file name, and browsers append " (1)" to a second download.
    name = re.sub(r" ?\(\d+\)(?=\.whl$)", "", unquote(path.name))
    return f"rename it to {name}" if name != path.name else "download or build the wheel again"


def _wheels_at(path: Path) -> list[Path]:
    check_can_be_opened(path)
    # macOS creates a ._NAME.whl next to each wheel on a network share.
    found = sorted(path.glob("[!.]*.whl")) if path.is_dir() else [path]
    wheels = [file for file in found if file.suffix == ".whl"]
    if not wheels:
        message = f"{path} is not a wheel or a directory of wheels"
        raise InputError("bad-wheel", message, hint="specify a .whl file")
    return wheels


def _provenance_in(artifact: OpenArtifact) -> Provenance | None:
    # A wheel that hipbuild built on another machine includes its build record.
    for path in artifact.root.glob(f"*.dist-info/{PROVENANCE_FILE}"):
        with suppress(HipbuildError):
            provenance = read_record(path, Provenance)
            return provenance if provenance.is_consistent else None
    return None


def _release_in(version: Version) -> str | None:
    """Return the ROCm release named in a local version ("7.2" for 1.0+rocm7.2), or None."""
    found = _RELEASE.search(version.local or "")
    return found[1] if found else None


def _false_claims(
    version: Version, targets: Collection[Target], releases: Collection[str], majors: set[int]
) -> Iterator[str]:
    """Yield each GPU target or ROCm release that a wheel's local version names falsely.

    For example, `+rocm.7.2.gfx942` on a ROCm 7.2 wheel with only gfx90a code yields "gfx942".
    `targets`, `releases` and `majors` are the wheel's actual GPU targets, the ROCm releases it was
    built with, and the major HIP versions it links to.
    """
    local = version.local or ""
    hipbuild_match = _HIPBUILD_LOCAL_VERSION.fullmatch(local)
    if not (targets or hipbuild_match):
        return  # A third-party wheel that compiles at run time may still list GPUs in its version.
    supported = {name for target in targets for name in (target.processor, *members_of(target))}
    for claimed in _TARGET.findall(local):
        pattern = re.sub("x$", ".", claimed.replace(".", ""))
        if not any(re.fullmatch(pattern, name.replace("-", "")) for name in supported):
            yield claimed
    if hipbuild_match and hipbuild_match["targets"] == "multi" and not targets:
        yield "several targets"
    if release := _release_in(version):
        is_other_hip = majors and hip_major_of(Version(release).major) not in majors
        if is_other_hip or (releases and release not in releases):
            yield f"ROCm {release}"
