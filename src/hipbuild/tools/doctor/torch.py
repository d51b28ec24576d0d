"""Check that torch is a ROCm build, comes from the right index, and has code for the GPU."""

from collections.abc import Iterator
from pathlib import Path

from hipbuild.base import events
from hipbuild.base.wording import format_list
from hipbuild.gpu.binaries.gpu_support import fit_of_all
from hipbuild.gpu.binaries.needs import Needs, belongs_to
from hipbuild.gpu.targets.target import Target, format_targets
from hipbuild.rocm.runtime.rocblas import ROCBLAS, rocblas_processors, unsupported_targets
from hipbuild.rocm.torch.installed import Torch
from hipbuild.rocm.torch.packages import among, clashing_tritons, cuda_builds, is_rocm_build
from hipbuild.tools.doctor.code import code_finding
from hipbuild.tools.doctor.environment import Environment
from hipbuild.tools.doctor.finding import Finding, shell_command
from hipbuild.tools.doctor.installed import binaries_among
from hipbuild.tools.use.uv.site_torch import WHEEL as SITE_TORCH_WHEEL

_USE_SITE_TORCH = ("hipbuild use --site-torch", "uv sync")


def torch_findings(environment: Environment) -> Iterator[Finding]:
    """Check that torch is a ROCm build, matches uv.lock, and has kernels for the GPUs."""
    torch = environment.python.torch
    yield _build_finding(environment, torch)
    origin = _origin_finding(environment, torch) if environment.project else None
    if origin:
        yield origin
    own = among((package.name for package in environment.packages), "own")
    versions = {p.name: p.distribution.version for p in environment.packages if p.name in own}
    if tritons := clashing_tritons(versions):
        detail = (
            f"{format_list(tritons, ' and ')} are both installed and overwrite each other's files"
        )
        fix = environment.install_rocm_torch_command(reinstall=True)
        yield Finding("triton", "failed", detail, fix)
    if torch and torch.hip:
        yield _device_code_finding(environment, torch)
        yield from _rocblas_findings(environment, torch)
        if cuda := cuda_builds(environment.locked_for_rocm, None):
            tree = shell_command("uv", "tree", "--invert", "--package", cuda[0].name)
            fix = environment.in_project(tree)
            detail = f"uv.lock contains CUDA packages: {format_list(cuda)}"
            yield Finding("cuda-builds", "warning", detail, fix)


def _build_finding(environment: Environment, torch: Torch | None) -> Finding:
    if torch and torch.hip:
        hip = "{}.{}".format(*torch.hip)
        return Finding("torch", "passed", f"{torch.version} is a ROCm build, with HIP {hip}")
    if torch:
        fix = _restore_command(environment, torch)
        return Finding("torch", "failed", f"{torch.version} is not a ROCm build", fix)
    if _uses_site_torch(environment) and not environment.is_venv_missing:
        detail = "the project uses torch from an environment module; load that module first"
        return Finding("torch", "failed", detail, environment.in_project(*_USE_SITE_TORCH))
    return Finding("torch", "not-run", "not installed")


def _origin_finding(environment: Environment, torch: Torch | None) -> Finding | None:
    """Check whether the next `uv sync` or `uv add` would replace or remove the installed torch."""
    locked = [entry for entry in environment.locked if entry.name == "torch"]
    rocm_builds = [entry for entry in locked if is_rocm_build(entry)]
    sync = environment.in_project(environment.sync)
    if locked and not rocm_builds:
        detail = f"uv installs {locked[0]} from {locked[0].source}, which is not a ROCm build"
        return Finding("torch-origin", "failed", detail, _restore_command(environment, torch))
    for entry in rocm_builds:
        if torch and _versions_match(entry.version, torch.version):
            return Finding("torch-origin", "passed", f"torch matches uv.lock, from {entry.source}")
    if rocm_builds:
        detail = f"uv.lock requires {rocm_builds[0]}, but that version is not installed"
        return Finding("torch-origin", "warning", detail, sync)
    return _unlocked_finding(environment, torch) if torch else None


def _unlocked_finding(environment: Environment, torch: Torch) -> Finding:
    """Check whether uv would remove or replace a torch that is installed but not in uv.lock."""
    assert environment.project
    is_in_venv = torch.directory.is_relative_to(environment.uv.venv)
    if is_in_venv and _uses_site_torch(environment):
        detail = f"{torch.directory} shadows the torch from the environment module"
        return Finding("torch-origin", "failed", detail, environment.in_project(environment.sync))
    if is_in_venv:
        detail = (
            "torch was installed manually, so `uv sync` removes it, "
            "and `uv add` may replace it with the build from PyPI"
        )
        return Finding("torch-origin", "warning", detail, _restore_command(environment, torch))
    if "torch" in environment.project.excluded:
        return Finding(
            "torch-origin", "passed", f"using the site's torch in {torch.directory.parent}"
        )
    detail = f"torch comes from {torch.directory.parent}, but `uv add` may install a different one"
    return Finding("torch-origin", "warning", detail, environment.in_project(*_USE_SITE_TORCH))


def _restore_command(environment: Environment, torch: Torch | None) -> str:
    """Return a shell command that gives the environment a ROCm build of torch.

    It prefers the torch in uv.lock, then one from an environment module, then a new download.
    """
    is_rocm_locked = any(
        entry.name == "torch" and is_rocm_build(entry) for entry in environment.locked
    )
    if is_rocm_locked or _uses_site_torch(environment):
        return environment.in_project(environment.sync)
    directories = (Path(entry, "torch") for entry in environment.python.path)
    outside_venv = (Torch.read(f) for f in directories if not f.is_relative_to(environment.uv.venv))
    if torch and environment.project and any(site and site.hip for site in outside_venv):
        return environment.in_project(*_USE_SITE_TORCH)
    return environment.install_rocm_torch_command()


def _uses_site_torch(environment: Environment) -> bool:
    return bool(environment.project and environment.project.requirements(SITE_TORCH_WHEEL))


def _versions_match(locked: str, installed: str) -> bool:
    # torch's version.py may append a commit hash to the wheel's local version.
    return installed == locked or installed.startswith((f"{locked}+", f"{locked}."))


def _device_code_finding(environment: Environment, torch: Torch) -> Finding:
    # Check only torch's own libraries. Some bundled ROCm libraries support fewer GPUs.
    libraries = sorted(torch.library_dir.glob("*.so"))
    own = [path for path in libraries if belongs_to("torch", path.name)]
    with events.task("reading torch's device code"):
        binaries = list(binaries_among(own, torch.directory))
    if environment.selected and any(binary.has_external_code for binary in binaries):
        return _device_packages_finding(environment, torch)

    def has_code_for(gpu: Target) -> bool:
        # Accept partial coverage: torch builds some of its kernels for only a few targets.
        return fit_of_all(binaries, gpu).runs != "no"

    fix = environment.install_rocm_torch_command()
    return code_finding("torch-code", "torch", binaries, has_code_for, fix, environment)


def _device_packages_finding(environment: Environment, torch: Torch) -> Finding:
    """Check that torch's kernel package is installed for each GPU, if it has one per GPU."""
    gpus = _gpus_in_use(environment)
    if missing := [gpu for gpu in gpus if gpu.processor not in torch.packed_processors]:
        detail = f"torch's device package for {format_targets(missing)} is not installed"
        fix = environment.install_device_packages_command(torch, missing)
        return Finding("torch-code", "failed", detail, fix)
    detail = f"torch's device package for {format_targets(gpus)} is installed"
    return Finding("torch-code", "passed", detail)


def _rocblas_findings(environment: Environment, torch: Torch) -> Iterator[Finding]:
    """Check that the rocBLAS that torch loads has kernels for each GPU."""
    runtime = environment.runtime_for(Needs()).rocm
    gpus = _gpus_in_use(environment)
    library = runtime.find(ROCBLAS) if runtime else None
    if not (runtime and library):
        return
    is_split = any(library.is_relative_to(package) for package in torch.sdk_packages)
    unsupported = dict(unsupported_targets(runtime, gpus))
    if not rocblas_processors(runtime) and (is_split or library.is_relative_to(torch.directory)):
        unsupported = dict.fromkeys(gpus)
    for gpu, sibling in unsupported.items():
        if is_split and (torch.packed_processors or not rocblas_processors(runtime)):
            fix = environment.install_device_packages_command(torch, [gpu])
        elif sibling:
            fix = f"export {sibling.setting}"
        else:
            fix = environment.install_rocm_torch_command()
        yield Finding("rocblas", "failed", f"{runtime} has no kernels for {gpu}", fix)


def _gpus_in_use(environment: Environment) -> list[Target]:
    """Return the targets of the examined GPUs, omitting integrated ones if any is discrete."""
    discrete = [device for device in environment.selected if not device.is_integrated]
    return list(dict.fromkeys(device.build_target for device in discrete or environment.selected))
