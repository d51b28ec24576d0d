"""Each installed package with GPU code: does it fit the GPU, torch, and the ROCm that loads it?"""

import tempfile
from collections.abc import Iterator
from pathlib import Path

from hipbuild.base import events
from hipbuild.base.wording import listed
from hipbuild.binaries.fit import fit_of_all
from hipbuild.binaries.needs import needs_of
from hipbuild.checks.artifact import OpenArtifact
from hipbuild.checks.by_name import with_recipe_of_its_name
from hipbuild.checks.floors import check_host, check_rocm
from hipbuild.checks.loading import Loading
from hipbuild.checks.machine import Machine, connect
from hipbuild.checks.result import failures
from hipbuild.checks.torch_fit import check_torch
from hipbuild.doctor.code import code_finding
from hipbuild.doctor.environment import Environment
from hipbuild.doctor.finding import Finding, line_of
from hipbuild.doctor.installed import DamagedRecordError, InstalledPackage
from hipbuild.gfx.target import Target
from hipbuild.pytorch.packages import among
from hipbuild.recipe.lookup import recipe_named
from hipbuild.runtime.choice import choose_environment

_NAME = "extension"


def extension_findings(environment: Environment) -> Iterator[Finding]:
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
            except (OSError, DamagedRecordError) as error:
                yield Finding(_NAME, "not-run", f"{package}: {error}")


def _findings_for(
    package: InstalledPackage, environment: Environment, machine: Machine
) -> Iterator[Finding]:
    artifact, torch = package.as_artifact(), environment.python.torch
    if not any(binary.has_device_code for binary in artifact.binaries):
        if fault := _fault_without_code(
            package, artifact, beside_rocm_torch=bool(torch and torch.hip)
        ):
            yield Finding(_NAME, "warning", fault, _replacing(package, environment))
        return
    artifact = _as_loaded(artifact, environment)
    chosen = choose_environment(
        environment.python, artifact.needs, environment.runtimes, is_builder=False
    )
    loading = Loading(artifact, chosen, machine)
    with_torch = check_torch(loading) if torch and torch.hip else None
    checks = filter(None, (with_torch, check_rocm(loading), check_host(loading)))
    cure = _replacing(package, environment)
    for misfit in failures(checks)[:1]:
        yield Finding(_NAME, "failed", f"{package}: {misfit.detail}", cure)

    def has_code_for(gpu: Target) -> bool:
        return not fit_of_all(artifact.in_use, gpu).lacks_code

    title = (
        f"{package} fits torch, and" if with_torch and with_torch.status == "passed" else package
    )
    yield code_finding(_NAME, str(title), artifact.in_use, has_code_for, cure, environment)


def _fault_without_code(
    package: InstalledPackage, artifact: OpenArtifact, *, beside_rocm_torch: bool
) -> str | None:
    for damaged in (binary for binary in artifact.binaries if binary.fault):
        return f"{package}: {damaged.name} cannot be read: {damaged.fault}"
    if beside_rocm_torch and (foreign := needs_of(artifact.binaries).of("other-gpus")):
        return f"{package} is built for other GPUs: it needs {listed(foreign)}"
    if beside_rocm_torch and among([package.name], "companions") and "+cpu" in str(package):
        return f"{package} is built for the CPU's torch"
    return None


def _as_loaded(artifact: OpenArtifact, environment: Environment) -> OpenArtifact:
    """Without the libraries that it has for other versions of HIP."""
    torch, runtimes = environment.python.torch, environment.runtimes
    artifact = with_recipe_of_its_name(artifact, torch, environment.settings.recipe_dirs)
    major = torch.hip[0] if torch and torch.hip else runtimes[0].hip_major if runtimes else None
    return artifact if artifact.passed_over else artifact.for_hip_major(major)


def _replacing(package: InstalledPackage, environment: Environment) -> str:
    targets = [str(target) for target in dict.fromkeys(d.needed for d in environment.meant)]
    if among([package.name], "companions"):
        return environment.getting_rocm_torch()
    if file := recipe_named(package.name, environment.settings.recipe_dirs):
        return _by_recipe(file.recipe.name, package, targets, environment)
    source = (
        ["-e", str(checkout)]
        if (checkout := package.checkout)
        else ["--no-binary", package.name, package.name]
    )
    again = environment.pip(
        "--force-reinstall", "--no-deps", "--no-cache-dir", "--no-build-isolation", *source
    )
    return (
        f"{line_of('env', 'PYTORCH_ROCM_ARCH=' + ';'.join(targets))} {again}" if targets else again
    )


def _by_recipe(
    recipe: str, package: InstalledPackage, targets: list[str], environment: Environment
) -> str:
    arch = ["--arch", ",".join(targets)] if targets else []
    python = ["--python", environment.python.executable]
    build = line_of("hipbuild", "wheel", recipe, *arch, *["--fat"] * (len(targets) > 1), *python)
    if not environment.project:
        return environment.in_project(f"{build}  # it ends with the line for pip")
    use = line_of("hipbuild", "use", package.name, *arch, "--upgrade")
    return environment.in_project(build, use, "uv sync")
