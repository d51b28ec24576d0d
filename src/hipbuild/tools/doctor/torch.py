"""Is torch a ROCm build, from where it should be, with code for the GPU?"""

from collections.abc import Iterator
from pathlib import Path

from hipbuild.base import events
from hipbuild.base.wording import listed
from hipbuild.gpu.binaries.fit import fit_of_all
from hipbuild.gpu.binaries.needs import Needs, belongs_to
from hipbuild.gpu.targets.target import Target, names_of
from hipbuild.rocm.runtime.rocblas import ROCBLAS, rocblas_processors, unserved
from hipbuild.rocm.torch.installed import Torch
from hipbuild.rocm.torch.packages import among, clashing_tritons, cuda_builds, is_rocm_build
from hipbuild.tools.doctor.code import code_finding
from hipbuild.tools.doctor.environment import Environment
from hipbuild.tools.doctor.finding import Finding, line_of
from hipbuild.tools.doctor.installed import binaries_among
from hipbuild.tools.use.uv.site_torch import WHEEL as SITE_TORCH_WHEEL

_KEEP_THE_SITES = ("hipbuild use --site-torch", "uv sync")


def torch_findings(environment: Environment) -> Iterator[Finding]:
    """Examine torch's build, its origin, its device code and its rocBLAS."""
    torch = environment.python.torch
    yield _build(environment, torch)
    origin = _origin(environment, torch) if environment.project else None
    if origin:
        yield origin
    own = among((package.name for package in environment.packages), "own")
    versions = {p.name: p.distribution.version for p in environment.packages if p.name in own}
    if tritons := clashing_tritons(versions):
        detail = f"{listed(tritons, ' and ')} are both installed, and have the same files"
        yield Finding("triton", "failed", detail, environment.getting_rocm_torch(afresh=True))
    if torch and torch.hip:
        yield _code(environment, torch)
        yield from _rocblas(environment, torch)
        if cuda := cuda_builds(environment.locked_for_rocm, None):
            tree = line_of("uv", "tree", "--invert", "--package", cuda[0].name)
            cure = environment.in_project(tree)
            yield Finding("cuda-builds", "warning", f"the lock has {listed(cuda)}", cure)


def _build(environment: Environment, torch: Torch | None) -> Finding:
    if torch and torch.hip:
        hip = "{}.{}".format(*torch.hip)
        return Finding("torch", "passed", f"{torch.version} is a ROCm build, with HIP {hip}")
    if torch:
        cure = _restoring(environment, torch)
        return Finding("torch", "failed", f"{torch.version} is not a ROCm build", cure)
    if _keeps_the_sites(environment) and not environment.lacks_its_venv:
        detail = "the project keeps a module's torch, which is not in reach; load the module first"
        return Finding("torch", "failed", detail, environment.in_project(*_KEEP_THE_SITES))
    return Finding("torch", "not-run", "none is installed")


def _origin(environment: Environment, torch: Torch | None) -> Finding | None:
    """Judge what the next `uv sync` or `uv add` would do to torch."""
    locked = [each for each in environment.locked if each.name == "torch"]
    for_rocm = [each for each in locked if is_rocm_build(each)]
    sync = environment.in_project(environment.sync)
    if locked and not for_rocm:
        detail = f"uv installs {locked[0]} from {locked[0].source}, which is not a ROCm build"
        return Finding("torch-origin", "failed", detail, _restoring(environment, torch))
    if same := [each for each in for_rocm if torch and _are_same(each.version, torch.version)]:
        return Finding("torch-origin", "passed", f"it is the locked one, from {same[0].source}")
    if for_rocm:
        detail = f"the lock has {for_rocm[0]}, and that is not the installed one"
        return Finding("torch-origin", "warning", detail, sync)
    return _unlocked(environment, torch) if torch else None


def _unlocked(environment: Environment, torch: Torch) -> Finding:
    assert environment.project
    is_in_venv = torch.folder.is_relative_to(environment.uv.venv)
    if is_in_venv and _keeps_the_sites(environment):
        detail = f"{torch.folder} hides the module's torch"
        return Finding("torch-origin", "failed", detail, environment.in_project(environment.sync))
    if is_in_venv:
        detail = "it was installed by hand, so `uv sync` removes it, and `uv add` may bring PyPI's"
        return Finding("torch-origin", "warning", detail, _restoring(environment, torch))
    if "torch" in environment.project.excluded:
        return Finding("torch-origin", "passed", f"it is the site's, in {torch.folder.parent}")
    detail = f"it lies in {torch.folder.parent}, and any `uv add` may install another over it"
    return Finding("torch-origin", "warning", detail, environment.in_project(*_KEEP_THE_SITES))


def _restoring(environment: Environment, torch: Torch | None) -> str:
    has_rocms = any(each.name == "torch" and is_rocm_build(each) for each in environment.locked)
    if has_rocms or _keeps_the_sites(environment):
        return environment.in_project(environment.sync)
    folders = (Path(entry, "torch") for entry in environment.python.path)
    sites = (Torch.read(f) for f in folders if not f.is_relative_to(environment.uv.venv))
    if torch and environment.project and any(site and site.hip for site in sites):
        return environment.in_project(*_KEEP_THE_SITES)
    return environment.getting_rocm_torch()


def _keeps_the_sites(environment: Environment) -> bool:
    return bool(environment.project and environment.project.requirements(SITE_TORCH_WHEEL))


def _are_same(locked: str, installed: str) -> bool:
    # The version file may have a commit after the label that the wheel has.
    return installed == locked or installed.startswith((f"{locked}+", f"{locked}."))


def _code(environment: Environment, torch: Torch) -> Finding:
    # Only its own libraries count: those of the ROCm that it brings are not all for every GPU.
    libraries = sorted(torch.library_folder.glob("*.so"))
    own = [path for path in libraries if belongs_to("torch", path.name)]
    with events.task("reading torch's device code"):
        binaries = list(binaries_among(own, torch.folder))
    if environment.meant and any(binary.has_external_code for binary in binaries):
        return _device_packages(environment, torch)

    def has_code_for(gpu: Target) -> bool:
        # Some of its kernels are built for a few targets only.
        return fit_of_all(binaries, gpu).runs != "no"

    cure = environment.getting_rocm_torch()
    return code_finding("torch-code", "torch", binaries, has_code_for, cure, environment)


def _device_packages(environment: Environment, torch: Torch) -> Finding:
    """Judge a torch whose device code comes in a package for each GPU."""
    gpus = _gpus_in_use(environment)
    if lacking := [gpu for gpu in gpus if gpu.processor not in torch.packed_processors]:
        detail = f"torch's device package for {names_of(lacking)} is not installed"
        return Finding("torch-code", "failed", detail, environment.adding_devices(torch, lacking))
    return Finding("torch-code", "passed", f"torch has its device package for {names_of(gpus)}")


def _rocblas(environment: Environment, torch: Torch) -> Iterator[Finding]:
    runtime, gpus = environment.loading(Needs()).rocm, _gpus_in_use(environment)
    library = runtime.find(ROCBLAS) if runtime else None
    if not (runtime and library):
        return
    is_split = any(library.is_relative_to(package) for package in torch.sdk_packages)
    gaps = dict(unserved(runtime, gpus))
    if not rocblas_processors(runtime) and (is_split or library.is_relative_to(torch.folder)):
        gaps = dict.fromkeys(gpus)
    for gpu, sibling in gaps.items():
        if is_split and (torch.packed_processors or not rocblas_processors(runtime)):
            cure = environment.adding_devices(torch, [gpu])
        else:
            cure = f"export {sibling.setting}" if sibling else environment.getting_rocm_torch()
        yield Finding("rocblas", "failed", f"{runtime} has no kernels for {gpu}", cure)


def _gpus_in_use(environment: Environment) -> list[Target]:
    cards = [device for device in environment.meant if not device.is_integrated]
    return list(dict.fromkeys(device.needed for device in cards or environment.meant))
