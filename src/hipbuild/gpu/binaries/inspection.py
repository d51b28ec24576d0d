"""Describe the device code in any wheel, archive, ELF file, code object or directory."""

import os
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Protocol

from hipbuild.base.errors import CheckError, HipbuildError, InputError
from hipbuild.base.wording import format_list
from hipbuild.gpu.binaries.alternatives import for_other_hips
from hipbuild.gpu.binaries.archive import is_archive
from hipbuild.gpu.binaries.binary import Binary, UnreadFile, read_binary, read_byte_range
from hipbuild.gpu.binaries.byte_range import MalformedError, open_byte_range
from hipbuild.gpu.binaries.gpu_support import Fit, fit_of_all, fit_of_file, for_another_system
from hipbuild.gpu.binaries.needs import Needs, needs_of
from hipbuild.gpu.binaries.scan import files_in, scan_archive, scan_directory
from hipbuild.gpu.targets.compatibility import chosen_code, may_run
from hipbuild.gpu.targets.target import Target

_ARTIFACT_SUFFIXES = (".whl", ".tar.zst")


class HipRuntime(Protocol):
    """The user's HIP runtime, against which inspected GPU code is checked."""

    @property
    def hip(self) -> tuple[int, int] | None:
        """The major and minor version of HIP, if known."""

    def incompatibility(self, needs: Needs, used: Collection[Target]) -> str | None:
        """Return why this runtime cannot load some binaries, or None if it can.

        `needs` are their requirements, and `used` are the targets whose code would be loaded.
        """


@dataclass(frozen=True, kw_only=True, slots=True)
class InspectedKernel:
    """The registers and memory that one kernel uses on one GPU target."""

    name: str
    target: str
    vgprs: int
    agprs: int
    sgprs: int
    vgpr_spills: int
    sgpr_spills: int
    lds_bytes: int
    scratch_bytes: int
    wavefront_size: int


@dataclass(frozen=True, kw_only=True)
class InspectedFile:
    """The device code and the requirements of one binary."""

    path: str
    """The path, relative to `container` if the file is in an archive or directory."""
    container: str | None
    targets: tuple[str, ...]
    external: bool
    bundles: int
    compressed_bundles: int
    embedded_objects: int
    """The number of code objects that the file stores as data and loads explicitly."""
    embedded_targets: tuple[str, ...]
    unlinked: bool
    """Whether the device code is still bitcode, which hipbuild does not read."""
    code_object_versions: tuple[int, ...]
    kernel_counts: dict[str, int]
    rocm_libraries: tuple[str, ...]
    glibc: str | None
    glibcxx: str | None
    fits: tuple[Fit, ...]
    kernels: tuple[InspectedKernel, ...]
    fault: str | None


@dataclass(frozen=True, kw_only=True)
class Inspection:
    """The result of `hipbuild inspect`: the binaries at a path, and which GPUs they support."""

    path: str
    files: tuple[InspectedFile, ...]
    unread: tuple[UnreadFile, ...]
    fits: tuple[Fit, ...]
    incompatibility: str | None = None
    """Why the user's HIP runtime cannot load the GPU code, or None if there is no known problem."""


def inspect_path(
    path: Path, gpus: Sequence[Target], runtime: HipRuntime | None, *, with_kernels: bool
) -> Inspection:
    """Describe each binary in a file, an archive or a directory."""
    described: list[InspectedFile] = []
    binaries: list[Binary] = []
    unread: list[UnreadFile] = []
    for container, found in _binaries_at(path):
        prefix = f"{container.name}: " if container and container != path else ""
        if isinstance(found, UnreadFile):
            unread.append(replace(found, path=prefix + found.path))
        else:
            described.append(_describe(found, container, gpus, with_kernels))
            binaries.append(replace(found.without_kernels(), name=prefix + found.name))

    unused = for_other_hips(binaries, *runtime.hip) if runtime and runtime.hip else frozenset()
    loaded = [binary for binary in binaries if binary.name not in unused]
    is_wheel = path.suffix == ".whl"
    # Outside a wheel, a library for another HIP version may be the only one that a program uses.
    fits = tuple(fit_of_all(loaded if is_wheel else binaries, gpu) for gpu in gpus)
    opaque = [file.path for file in unread] + [b.name for b in binaries if b.has_unlinked_code]
    if opaque and not any(binary.has_device_code or binary.read_error for binary in binaries):
        reason = f"there may be device code in {format_list(opaque)}, which cannot be read"
        fits = tuple(Fit(str(gpu), "unknown", reason) for gpu in gpus)
    platform_tag = path.stem.rpartition("-")[2] if is_wheel else ""
    if other_system := for_another_system(platform_tag):
        fits = tuple(Fit(str(gpu), "no", other_system) for gpu in gpus)
    rejection = _incompatibility(loaded, gpus, runtime) if runtime else None
    if rejection:
        fits = tuple(fit if fit.lacks_code else Fit(fit.gpu, "no", rejection) for fit in fits)
    return Inspection(
        path=str(path),
        files=tuple(described),
        unread=tuple(unread),
        fits=fits,
        incompatibility=rejection,
    )


def _incompatibility(
    binaries: Sequence[Binary], gpus: Sequence[Target], runtime: HipRuntime
) -> str | None:
    """Return why `runtime` cannot load the code that `binaries` have for `gpus`, or None.

    Each library is checked separately. Standalone code files are checked as one group.
    """
    groups = [[binary] for binary in binaries if not binary.is_loose]
    groups.append([binary for binary in binaries if binary.is_loose])
    for group in groups:
        used = chosen_code(gpus, {target for binary in group for target in binary.targets})
        if used and (reason := runtime.incompatibility(needs_of(group), used)):
            return f"{reason}, in {format_list(binary.name for binary in group)}"
    return None


def errors_of(inspection: Inspection, recipe: str = "RECIPE") -> Iterator[HipbuildError]:
    """Yield an inspection's problems: corrupt files, an incompatible HIP, and unsupported GPUs."""
    if unreadable := [file for file in inspection.files if file.fault]:
        names = format_list(file.path for file in unreadable)
        yield unreadable_error(f"in {inspection.path}, {names}", unreadable[0].fault)
    if inspection.incompatibility:
        yield CheckError(
            "incompatible-runtime",
            f"{inspection.path} cannot be loaded here: {inspection.incompatibility}",
            hint=f"rebuild it for this torch or machine: hipbuild wheel {recipe}",
        )
    for fit in inspection.fits:
        if fit.lacks_code and fit.reason != inspection.incompatibility:
            yield CheckError(
                "no-code-for-gpu",
                f"{inspection.path} is not compatible with {fit.gpu}: {fit.reason}",
                hint=f"build it for that GPU: hipbuild wheel {recipe} --arch {fit.gpu}",
            )


def artifacts_at(path: Path) -> list[Path]:
    """Return the paths to inspect separately for `path`.

    For a file, that is the file. For a directory, it is each wheel and .tar.zst archive in it, and
    the directory itself if it has binaries outside those archives or has no archives.
    """
    if not path.is_dir():
        return [path]
    archives = [file for file in files_in(path) if file.name.endswith(_ARTIFACT_SUFFIXES)]
    return [path, *archives] if not archives or any(scan_directory(path)) else archives


def check_can_be_opened(path: Path) -> None:
    """Raise unless `path` is a regular file or a directory."""
    if not (os.path.isdir(path) or os.path.isfile(path)):  # noqa: PTH112, PTH113 (they never raise)
        exists = os.access(path, os.F_OK)
        raise InputError(
            "bad-path",
            f"{path} is a pipe or a device" if exists else f"no such file or directory: {path}",
            hint="specify a wheel, archive, library, program, code object or directory; "
            "`inspect` also accepts pypi:NAME",
        )


def unreadable_error(name: object, cause: object) -> InputError:
    """Return the error for a file that cannot be read."""
    return InputError(
        "unreadable-file",
        f"{name} cannot be read: {cause}",
        hint="check that this is the right file, then download or build it again",
    )


def unknown_kind_error(path: Path) -> InputError:
    """Return the error for a file that is neither an archive nor a binary."""
    return unreadable_error(path, "it is not a zip or tar archive, ELF file, bundle or code object")


def _binaries_at(path: Path) -> Iterator[tuple[Path | None, Binary | UnreadFile]]:
    check_can_be_opened(path)
    if path.is_dir():
        walk_errors: list[OSError] = []
        for file in files_in(path, walk_errors.append):
            yield from _binaries_in_directory(path, file)
        for failure in walk_errors:
            yield (
                path,
                Binary(name=os.path.relpath(failure.filename, path), read_error=failure.strerror),
            )
    elif binary := read_binary(path, str(path)):
        if binary.read_error:
            raise unreadable_error(path, binary.read_error)
        yield None, binary
    elif is_archive(path):
        try:
            yield from ((path, member) for member in scan_archive(path))
        except MalformedError as error:
            raise unreadable_error(path, error) from error
    else:
        raise unknown_kind_error(path)


def _binaries_in_directory(
    directory: Path, file: Path
) -> Iterator[tuple[Path, Binary | UnreadFile]]:
    # Report an unreadable file instead of raising, so that the other files are still inspected.
    name = str(file.relative_to(directory))
    try:
        if name.endswith(_ARTIFACT_SUFFIXES):
            yield from ((file, member) for member in scan_archive(file))
        else:
            with open_byte_range(file) as window:
                found = read_byte_range(window, name)
            if found:
                yield directory, found
    except (MalformedError, PermissionError) as error:
        yield directory, Binary(name=name, read_error=getattr(error, "strerror", str(error)))


def _describe(
    binary: Binary, container: Path | None, gpus: Sequence[Target], with_kernels: bool
) -> InspectedFile:
    fields = [name for name in InspectedKernel.__annotations__ if name != "target"]
    needs = needs_of([binary])
    counts = dict.fromkeys(sorted(map(str, binary.targets | binary.embedded_targets)), 0)
    for code in binary.code_objects:
        counts[str(code.target)] += len(code.kernels)
    kernels = (
        InspectedKernel(target=str(code.target), **{name: getattr(kernel, name) for name in fields})
        for code in binary.code_objects
        if with_kernels and (not gpus or any(may_run(code.target, gpu) for gpu in gpus))
        for kernel in code.kernels
    )
    return InspectedFile(
        path=binary.name,
        container=str(container) if container else None,
        targets=tuple(counts),
        external=binary.has_external_code,
        bundles=len(binary.bundles),
        compressed_bundles=sum(bool(bundle.compression) for bundle in binary.bundles),
        embedded_objects=sum(len(bundle.code_objects) for bundle in binary.embedded),
        embedded_targets=tuple(sorted(map(str, binary.embedded_targets))),
        unlinked=binary.has_unlinked_code,
        code_object_versions=tuple(sorted({c.version for c in binary.code_objects if c.version})),
        kernel_counts=counts,
        rocm_libraries=tuple(needs.of("rocm")),
        glibc=needs.glibc,
        glibcxx=needs.glibcxx,
        fits=tuple(fit_of_file(binary, gpu) for gpu in gpus),
        kernels=tuple(kernels),
        fault=binary.read_error,
    )
