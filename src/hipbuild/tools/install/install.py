"""`hipbuild install`: from an archive in the wheelhouse to programs that start."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from hipbuild.base import events, files
from hipbuild.base.errors import InputError, MissingError
from hipbuild.base.settings.model import Settings
from hipbuild.base.wording import listed
from hipbuild.checks.artifact import matches_any
from hipbuild.gpu.binaries.inspection import unreadable_error
from hipbuild.gpu.binaries.scan import scan_folder
from hipbuild.gpu.binaries.unpack import top_folder, unpack_archive
from hipbuild.gpu.binaries.window import MalformedError
from hipbuild.gpu.targets.compatibility import Sibling, may_run
from hipbuild.gpu.targets.detection.choice import detect_targets, find_devices
from hipbuild.gpu.targets.parse import parse_targets
from hipbuild.rocm.runtime.choice import downloaded_runtime, runtimes_at_hand
from hipbuild.rocm.runtime.model import Runtime
from hipbuild.rocm.runtime.rocblas import rocblas_gaps, uses_rocblas
from hipbuild.rocm.toolchain.inventory import candidates_for
from hipbuild.rocm.toolchain.record import note_dependent
from hipbuild.tools.install.binding import Binding
from hipbuild.tools.install.choose import Chosen, choose_archives
from hipbuild.tools.install.modulefile import check_modulefile, writing_modulefile
from hipbuild.tools.install.prefix import Prefix, write_launcher
from hipbuild.wheelhouse.reader import local_copy, place_of


@dataclass(frozen=True, kw_only=True)
class InstallRequest:
    """What to install, and where."""

    name: str
    prefix: Path
    modulefile: Path | None = None
    dry_run: bool = False


@dataclass(frozen=True, kw_only=True)
class Installed:
    """What was installed, as `--json` reports it."""

    name: str
    version: str
    archive: Path | str
    """A path, or a URL."""
    prefix: Path
    target: str
    override: str | None
    """The value of HSA_OVERRIDE_GFX_VERSION that its launchers set."""
    rocm: str | None = None
    programs: tuple[str, ...] = ()


def install_programs(request: InstallRequest, settings: Settings) -> Installed:
    """Install an archive's programs into a prefix, bound to a ROCm that can load them."""
    gpus = parse_targets(settings.arch) or detect_targets()
    choices = choose_archives(request.name, gpus, settings)
    if not settings.arch:
        choices = list(map(_keeping_the_override, choices))
    _check_places(request, choices[0].manifest.name)
    if settings.rocm:
        candidates_for(settings, None)  # It refuses one that is not there.
    if request.dry_run:
        return _result(choices[0], request)
    prefix = Prefix(request.prefix, choices[0].manifest.name)
    with prefix.new_version() as folder:
        chosen, binding = _unpack_best(choices, folder, settings)
        programs = _programs_in(binding.root)
        prefix.refuse_clashes(programs)
        with events.task("binding the programs to their libraries"):
            binding.apply()
        loader = binding.runtime.private_loader if binding.runtime else None
        for name in programs:
            program = binding.root / "bin" / name
            write_launcher(folder / "launchers" / name, program, loader, chosen.sibling)
        if binding.runtime and binding.runtime.toolchain:
            note_dependent(binding.runtime.toolchain.root, folder, request.prefix)
        description = f"{chosen.manifest.recipe} {chosen.manifest.version}"
        with writing_modulefile(request.modulefile, prefix.name, description, prefix.bin):
            prefix.make_current(folder, programs)
    if not programs:
        events.warn(f"it has no programs in bin/; its files are in {binding.root}")
    rocm = str(binding.runtime) if binding.runtime else None
    return replace(_result(chosen, request), rocm=rocm, programs=tuple(programs))


def _keeping_the_override(chosen: Chosen) -> Chosen:
    # It was chosen under the user's override, which a clean environment does not have.
    passing = (d.effective for d in find_devices() if not may_run(chosen.target, d.physical))
    sibling = next((Sibling(gpu) for gpu in passing if may_run(chosen.target, gpu)), None)
    return replace(chosen, sibling=chosen.sibling or sibling)


def _check_places(request: InstallRequest, name: str) -> None:
    if os.path.lexists(request.prefix) and not request.prefix.is_dir():
        message = f"{request.prefix} is there, and is no folder"
        raise InputError("bad-prefix", message, hint="name a folder, or a new path")
    if ":" in str(request.prefix):
        raise InputError(
            "bad-prefix",
            f"{request.prefix} cannot be a prefix",
            hint="name a folder with no `:` in its path, so that it can be on PATH",
        )
    if request.modulefile:
        check_modulefile(request.modulefile, name, request.prefix)


def _result(chosen: Chosen, request: InstallRequest) -> Installed:
    return Installed(
        name=chosen.manifest.name,
        version=chosen.manifest.version,
        archive=place_of(chosen.reader, chosen.build),
        prefix=request.prefix,
        target=str(chosen.target),
        override=chosen.sibling.version if chosen.sibling else None,
    )


def _unpack_best(
    choices: Sequence[Chosen], folder: Path, settings: Settings
) -> tuple[Chosen, Binding]:
    """Unpack the first that loads and that rocBLAS has kernels for, else the first that loads."""
    obstacles, second_best = [], None
    roots: dict[str, Path] = {}
    for chosen, runtime in _pairings(choices, settings):
        manifest = chosen.manifest
        if manifest.file not in roots:
            roots[manifest.file] = _unpack(chosen, folder / f"files-{len(roots)}")
        binding = _binding(chosen, roots[manifest.file], runtime)
        if faults := binding.as_now().faults:
            obstacles.append(f"with {runtime or 'no ROCm'}, {faults[0]}")
            continue
        needs_rocblas = uses_rocblas(manifest.needs.libraries)
        gaps = list(rocblas_gaps(runtime, [chosen.target])) if runtime and needs_rocblas else []
        if not gaps:
            break
        second_best = second_best or (chosen, binding, gaps[0])
    else:
        if not second_best:
            raise _nothing_fits(choices[0], obstacles)
        chosen, binding, gap = second_best
        events.warn(gap)
    for root in set(roots.values()) - {binding.root}:
        files.remove(root)
    return chosen, binding


def _pairings(
    choices: Sequence[Chosen], settings: Settings
) -> Iterator[tuple[Chosen, Runtime | None]]:
    # A download comes last, and so only if nothing that is here will do.
    for chosen in choices:
        needs = chosen.manifest.needs
        runtimes = runtimes_at_hand(needs, settings) if needs.of("rocm") else [None]
        yield from ((chosen, runtime) for runtime in runtimes)
    for chosen in choices:
        needs = chosen.manifest.needs
        runtime = downloaded_runtime(needs, settings) if needs.of("rocm") else None
        if runtime:
            yield chosen, runtime


def _unpack(chosen: Chosen, folder: Path) -> Path:
    with local_copy(chosen.reader, chosen.build, folder.parent) as archive:
        try:
            with events.task(f"unpacking {archive.name}"):
                unpack_archive(archive, folder)
        except MalformedError as error:
            raise unreadable_error(archive, error) from error
    return top_folder(folder).resolve()


def _binding(chosen: Chosen, root: Path, runtime: Runtime | None) -> Binding:
    skipped = chosen.manifest.promises.skip_load if chosen.manifest.promises else ()
    linked = {
        binary.name: binary.linkage
        for binary in scan_folder(root)
        if binary.linkage
        and not (binary.linkage.is_static_program or matches_any(binary.name, skipped))
    }
    return Binding(root, linked, runtime)


def _programs_in(root: Path) -> list[str]:
    paths = (path for path in root.glob("bin/*") if path.is_file() and os.access(path, os.X_OK))
    return sorted(path.name for path in paths if ".so" not in path.suffixes)


def _nothing_fits(chosen: Chosen, obstacles: Sequence[str]) -> MissingError:
    manifest = chosen.manifest
    absent = f"no ROCm here has {listed(manifest.needs.of('rocm'))}"
    return MissingError(
        "cannot-start",
        f"{manifest.file} would not start here: {obstacles[-1] if obstacles else absent}",
        detail="\n".join(dict.fromkeys(obstacles[:-1])),
        hint="install what is missing, or load its module first; name its ROCm with --rocm; "
        f"or build it on this machine: hipbuild binary {manifest.recipe}",
    )
