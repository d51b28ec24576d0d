"""`hipbuild install`: install the programs in a wheelhouse archive into a prefix."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from hipbuild.base import events, files
from hipbuild.base.errors import InputError, MissingError
from hipbuild.base.settings.model import Settings
from hipbuild.base.wording import format_list
from hipbuild.checks.artifact import matches_any
from hipbuild.gpu.binaries.byte_range import MalformedError
from hipbuild.gpu.binaries.inspection import unreadable_error
from hipbuild.gpu.binaries.scan import scan_directory
from hipbuild.gpu.binaries.unpack import top_directory, unpack_archive
from hipbuild.gpu.targets.compatibility import Sibling, may_run
from hipbuild.gpu.targets.detection.choice import detect_targets, find_devices
from hipbuild.gpu.targets.parse import parse_targets
from hipbuild.rocm.runtime.choice import available_runtimes, downloaded_runtime
from hipbuild.rocm.runtime.model import Runtime
from hipbuild.rocm.runtime.rocblas import rocblas_gaps, uses_rocblas
from hipbuild.rocm.toolchain.inventory import candidates_for
from hipbuild.rocm.toolchain.record import note_dependent
from hipbuild.tools.install.binding import Binding
from hipbuild.tools.install.choose import Chosen, choose_archives
from hipbuild.tools.install.modulefile import check_modulefile, writing_modulefile
from hipbuild.tools.install.prefix import Prefix, write_launcher
from hipbuild.wheelhouse.reader import local_copy, location_of


@dataclass(frozen=True, kw_only=True)
class InstallRequest:
    """The arguments of `hipbuild install`."""

    name: str
    prefix: Path
    modulefile: Path | None = None
    dry_run: bool = False


@dataclass(frozen=True, kw_only=True)
class Installed:
    """The result of `hipbuild install`, in the form that `--json` prints."""

    name: str
    version: str
    archive: Path | str
    """The path or URL of the installed archive."""
    prefix: Path
    target: str
    override: str | None
    """The HSA_OVERRIDE_GFX_VERSION that the programs' wrapper scripts set, if any."""
    rocm: str | None = None
    programs: tuple[str, ...] = ()


def install_programs(request: InstallRequest, settings: Settings) -> Installed:
    """Install an archive's programs into a prefix, and patch them to find a compatible ROCm."""
    gpus = parse_targets(settings.arch) or detect_targets()
    choices = choose_archives(request.name, gpus, settings)
    if not settings.arch:
        choices = list(map(_with_user_override, choices))
    _check_destinations(request, choices[0].manifest.name)
    if settings.rocm:
        candidates_for(settings, None)  # Raises if the specified ROCm does not exist.
    if request.dry_run:
        return _result(choices[0], request)
    prefix = Prefix(request.prefix, choices[0].manifest.name)
    with prefix.new_version() as directory:
        chosen, binding = _unpack_best(choices, directory, settings)
        programs = _programs_in(binding.root)
        prefix.check_conflicts(programs)
        with events.task("setting the programs' library paths"):
            binding.apply()
        loader = binding.runtime.private_loader if binding.runtime else None
        for name in programs:
            program = binding.root / "bin" / name
            write_launcher(directory / "launchers" / name, program, loader, chosen.sibling)
        if binding.runtime and binding.runtime.toolchain:
            note_dependent(binding.runtime.toolchain.root, directory, request.prefix)
        description = f"{chosen.manifest.recipe} {chosen.manifest.version}"
        with writing_modulefile(request.modulefile, prefix.name, description, prefix.bin):
            prefix.make_current(directory, programs)
    if not programs:
        events.warn(
            f"the archive has no programs in bin/; its files were installed in {binding.root}"
        )
    rocm = str(binding.runtime) if binding.runtime else None
    return replace(_result(chosen, request), rocm=rocm, programs=tuple(programs))


def _with_user_override(chosen: Chosen) -> Chosen:
    """Add the user's current HSA_OVERRIDE_GFX_VERSION to `chosen`, if the archive needs it.

    The installed wrapper scripts then set the variable, so the programs also work without it.
    """
    overridden = (d.effective for d in find_devices() if not may_run(chosen.target, d.physical))
    sibling = next((Sibling(gpu) for gpu in overridden if may_run(chosen.target, gpu)), None)
    return replace(chosen, sibling=chosen.sibling or sibling)


def _check_destinations(request: InstallRequest, name: str) -> None:
    if os.path.lexists(request.prefix) and not request.prefix.is_dir():
        message = f"{request.prefix} exists, and is not a directory"
        raise InputError("bad-prefix", message, hint="specify a directory, or a new path")
    if ":" in str(request.prefix):
        raise InputError(
            "bad-prefix",
            f"{request.prefix} cannot be used as a prefix",
            hint="specify a directory without `:` in its path, so that it can be added to PATH",
        )
    if request.modulefile:
        check_modulefile(request.modulefile, name, request.prefix)


def _result(chosen: Chosen, request: InstallRequest) -> Installed:
    return Installed(
        name=chosen.manifest.name,
        version=chosen.manifest.version,
        archive=location_of(chosen.reader, chosen.build),
        prefix=request.prefix,
        target=str(chosen.target),
        override=chosen.sibling.version if chosen.sibling else None,
    )


def _unpack_best(
    choices: Sequence[Chosen], directory: Path, settings: Settings
) -> tuple[Chosen, Binding]:
    """Unpack the best of the candidate archives into `directory`, and choose its ROCm runtime.

    Take the first archive and runtime for which all libraries load and, if the programs use
    rocBLAS, rocBLAS has kernels for the target. If rocBLAS never has them, take the first pair that
    loads, with a warning.
    """
    failures = []
    fallback = None
    roots: dict[str, Path] = {}
    for chosen, runtime in _candidates(choices, settings):
        manifest = chosen.manifest
        if manifest.file not in roots:
            roots[manifest.file] = _unpack(chosen, directory / f"files-{len(roots)}")
        binding = _binding(chosen, roots[manifest.file], runtime)
        if problems := binding.trace().problems:
            failures.append(f"with {runtime or 'no ROCm'}, {problems[0]}")
            continue
        needs_rocblas = uses_rocblas(manifest.needs.libraries)
        gaps = list(rocblas_gaps(runtime, [chosen.target])) if runtime and needs_rocblas else []
        if not gaps:
            break
        fallback = fallback or (chosen, binding, gaps[0])
    else:
        if not fallback:
            raise _cannot_start_error(choices[0], failures)
        chosen, binding, gap = fallback
        events.warn(gap)
    for root in set(roots.values()) - {binding.root}:
        files.remove(root)
    return chosen, binding


def _candidates(
    choices: Sequence[Chosen], settings: Settings
) -> Iterator[tuple[Chosen, Runtime | None]]:
    """Yield (archive, ROCm runtime) pairs to try, with installed runtimes before downloads."""
    for chosen in choices:
        needs = chosen.manifest.needs
        runtimes = available_runtimes(needs, settings) if needs.of("rocm") else [None]
        yield from ((chosen, runtime) for runtime in runtimes)
    for chosen in choices:
        needs = chosen.manifest.needs
        runtime = downloaded_runtime(needs, settings) if needs.of("rocm") else None
        if runtime:
            yield chosen, runtime


def _unpack(chosen: Chosen, directory: Path) -> Path:
    with local_copy(chosen.reader, chosen.build, directory.parent) as archive:
        try:
            with events.task(f"unpacking {archive.name}"):
                unpack_archive(archive, directory)
        except MalformedError as error:
            raise unreadable_error(archive, error) from error
    return top_directory(directory).resolve()


def _binding(chosen: Chosen, root: Path, runtime: Runtime | None) -> Binding:
    skipped = chosen.manifest.verify_table.skip_load if chosen.manifest.verify_table else ()
    linked = {
        binary.name: binary.linkage
        for binary in scan_directory(root)
        if binary.linkage
        and not (binary.linkage.is_static_program or matches_any(binary.name, skipped))
    }
    return Binding(root, linked, runtime)


def _programs_in(root: Path) -> list[str]:
    paths = (path for path in root.glob("bin/*") if path.is_file() and os.access(path, os.X_OK))
    return sorted(path.name for path in paths if ".so" not in path.suffixes)


def _cannot_start_error(chosen: Chosen, failures: Sequence[str]) -> MissingError:
    manifest = chosen.manifest
    absent = f"no ROCm installation provides {format_list(manifest.needs.of('rocm'))}"
    return MissingError(
        "cannot-start",
        f"{manifest.file} cannot run on this machine: {failures[-1] if failures else absent}",
        detail="\n".join(dict.fromkeys(failures[:-1])),
        hint="install what is missing, or load its environment module first; "
        "specify a compatible ROCm with --rocm; "
        "or build it on this machine with `hipbuild binary`",
    )
