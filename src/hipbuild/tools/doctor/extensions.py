"""Each installed package with GPU code: does it fit the GPU, torch, and the ROCm that loads it?"""

import tempfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from hipbuild.base import events
from hipbuild.base.wording import listed
from hipbuild.checks.artifact import OpenArtifact
from hipbuild.checks.by_name import with_recipe_of_its_name
from hipbuild.checks.loading.context import Loading
from hipbuild.checks.loading.floors import check_host, check_rocm
from hipbuild.checks.loading.torch import check_torch
from hipbuild.checks.loading.user_runtime import UserRuntime, check_code_format
from hipbuild.checks.machine import Machine, connect
from hipbuild.checks.options import CheckOptions
from hipbuild.checks.result import failures
from hipbuild.gpu.binaries.fit import fit_of_all, only_for_windows
from hipbuild.gpu.binaries.needs import Needs, needs_of
from hipbuild.gpu.targets.target import Target
from hipbuild.recipe.lookup import recipe_named
from hipbuild.rocm.runtime.find import torch_runtime
from hipbuild.rocm.torch.packages import among
from hipbuild.tools.doctor.code import code_finding, damage_among
from hipbuild.tools.doctor.environment import Environment
from hipbuild.tools.doctor.finding import Finding, line_of
from hipbuild.tools.doctor.importable import import_finding
from hipbuild.tools.doctor.installed import InstalledPackage

_NAME = "extension"
_CHECKS = (check_code_format, check_rocm, check_host)


def extension_findings(environment: Environment) -> Iterator[Finding]:
    """Examine each installed package but torch and those that come with it."""
    names = [package.name for package in environment.packages]
    of_torch = {"torch", *among(names, "own", "cuda")}
    packages = [package for package in environment.packages if package.name not in of_torch]
    python, seconds = environment.python.executable, environment.settings.check_timeout
    with (
        tempfile.TemporaryDirectory() as scratch,
        connect(python, Path(scratch), seconds=seconds) as machine,
        events.task("reading the installed packages") as advance,
    ):
        for done, package in enumerate(packages):
            advance(done, len(packages))
            try:
                yield from _findings_for(package, environment, machine)
            except OSError as error:
                yield Finding(_NAME, "not-run", f"{package}: {error}")


def _findings_for(
    package: InstalledPackage, environment: Environment, machine: Machine
) -> Iterator[Finding]:
    artifact, torch = package.as_artifact(), environment.python.torch
    has_rocm_torch = bool(torch and torch.hip)
    if not any(binary.has_device_code for binary in artifact.binaries):
        if fault := _fault_without_code(package, artifact, has_rocm_torch):
            yield Finding(_NAME, "warning", fault, _replacing(package, environment))
        return
    artifact = _as_loaded(artifact, environment)
    options = CheckOptions.of(environment.settings)
    loading = Loading(
        artifact,
        environment.loading(artifact.needs),
        machine,
        replace(options, memo=replace(options.memo, read_only=True)),  # doctor writes nothing.
        asked=[device.needed for device in environment.meant],
    )
    with_torch = check_torch(loading) if has_rocm_torch else None
    checks = filter(None, (with_torch, *(check(loading) for check in _CHECKS)))
    cure = _replacing(package, environment)
    misfits = failures(checks)
    if misfits:
        yield Finding(_NAME, "failed", f"{package}: {misfits[0].detail}", cure)
    if torch_runtime(torch) and artifact.needs.of("rocm") and not artifact.follows_torch:
        detail = (
            f"{package} does not import torch first, so it cannot use torch's ROCm: "
            "it fails to load, or takes another"
        )
        module = artifact.linked[0].name.partition("/")[0].partition(".")[0]
        trial = line_of(environment.python.executable, "-c", f"import torch, {module}")
        yield Finding(_NAME, "warning", detail, f"{trial}  # keep that order in your programs")

    def has_code_for(gpu: Target) -> bool:
        return not fit_of_all(artifact.in_use, gpu).lacks_code

    fits_torch = with_torch is not None and with_torch.status == "passed"
    title = f"{package} fits torch, and" if fits_torch else str(package)
    code = code_finding(_NAME, title, artifact.in_use, has_code_for, cure, environment)
    if misfits or code.status == "failed":
        yield code
    else:
        yield import_finding(_NAME, str(package), loading, cure) or code


def _fault_without_code(
    package: InstalledPackage, artifact: OpenArtifact, has_rocm_torch: bool
) -> str | None:
    if damage := damage_among(artifact.binaries):
        return f"{package}: {damage}"
    if reason := only_for_windows(artifact.binaries):
        return f"{package}: {reason}"
    if not has_rocm_torch:
        return None
    if foreign := needs_of(artifact.binaries).of("other-gpus"):
        return f"{package} is built for other GPUs: it needs {listed(foreign)}"
    if among([package.name], "companions") and "+cpu" in str(package):
        return f"{package} is built for the CPU's torch"
    return None


def _as_loaded(artifact: OpenArtifact, environment: Environment) -> OpenArtifact:
    """Leave out the libraries that it has for other versions of HIP."""
    torch, runtime = environment.python.torch, environment.loading(Needs()).loads_under
    artifact = with_recipe_of_its_name(artifact, torch, environment.settings.recipe_dirs)
    if artifact.passed_over:
        return artifact
    if torch and torch.hip:
        return artifact.for_hip(*torch.hip)
    if runtime:
        options = CheckOptions.of(environment.settings)
        return UserRuntime.of(runtime, options).select_libraries(artifact)
    return artifact


def _replacing(package: InstalledPackage, environment: Environment) -> str:
    targets = [str(target) for target in dict.fromkeys(d.needed for d in environment.meant)]
    if among([package.name], "companions"):
        return environment.getting_rocm_torch()
    project, recipes = environment.project, environment.settings.recipe_dirs
    sources = project.all_sources(package.name) if project else []
    groups = {source.get("group") for source in sources}
    if any(device.needed.folder_name in groups for device in environment.meant):
        return environment.in_project(environment.sync)
    if file := recipe_named(package.name, recipes):
        return _by_recipe(file.recipe.name, package, targets, environment)
    checkout = package.checkout
    # The index's package of this name may be anyone's.
    if (package.is_built_by_hipbuild or sources) and not checkout:
        return _by_recipe(package.name, package, targets, environment)
    source = ["-e", str(checkout)] if checkout else ["--no-binary", package.name, package.name]
    flags = ["--force-reinstall", "--no-deps", "--no-cache-dir", "--no-build-isolation"]
    again = environment.pip(*flags, *source)
    with_targets = line_of("env", "PYTORCH_ROCM_ARCH=" + ";".join(targets))
    return f"{with_targets} {again}" if targets else again


def _by_recipe(
    recipe: str, package: InstalledPackage, targets: list[str], environment: Environment
) -> str:
    arch = ["--arch", ",".join(targets)] if targets else []
    python = ["--python", environment.python.executable]
    fat = ["--fat"] if len(targets) > 1 else []
    build = line_of("hipbuild", "wheel", recipe, *arch, *fat, *python)
    if not environment.project:
        return environment.in_project(f"{build}  # it ends with the line for pip")
    use = line_of("hipbuild", "use", package.name, *arch, "--upgrade")
    return environment.in_project(build, use, environment.sync)
