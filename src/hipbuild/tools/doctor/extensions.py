"""Check that installed GPU extensions are compatible with the GPU, torch and the ROCm runtime."""

import tempfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from hipbuild.base import events
from hipbuild.base.wording import format_list
from hipbuild.checks.artifact import OpenArtifact
from hipbuild.checks.loading.context import Loading
from hipbuild.checks.loading.requirements import check_host, check_rocm
from hipbuild.checks.loading.torch import check_torch
from hipbuild.checks.loading.user_runtime import UserRuntime, check_code_format
from hipbuild.checks.machine import Machine, connect
from hipbuild.checks.matching_recipe import with_matching_recipe
from hipbuild.checks.options import CheckOptions
from hipbuild.checks.result import failures
from hipbuild.gpu.binaries.gpu_support import fit_of_all, only_for_windows
from hipbuild.gpu.binaries.needs import Needs, needs_of
from hipbuild.gpu.targets.target import Target
from hipbuild.recipe.lookup import recipe_named
from hipbuild.recipe.origin import find_argument, placeholder_for
from hipbuild.rocm.runtime.find import torch_runtime
from hipbuild.rocm.torch.packages import among
from hipbuild.tools.doctor.code import code_finding, first_read_error
from hipbuild.tools.doctor.environment import Environment
from hipbuild.tools.doctor.finding import Finding, shell_command
from hipbuild.tools.doctor.importable import import_finding
from hipbuild.tools.doctor.installed import InstalledPackage

_NAME = "extension"
_CHECKS = (check_code_format, check_rocm, check_host)


def extension_findings(environment: Environment) -> Iterator[Finding]:
    """Check the GPU code of every installed package, except torch and its GPU dependencies."""
    names = [package.name for package in environment.packages]
    torch_packages = {"torch", *among(names, "own", "cuda")}
    packages = [package for package in environment.packages if package.name not in torch_packages]
    python, seconds = environment.python.executable, environment.settings.check_timeout
    with (
        tempfile.TemporaryDirectory() as temporary_dir,
        connect(python, Path(temporary_dir), seconds=seconds) as machine,
        events.task("reading installed packages") as advance,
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
    artifact = package.as_artifact()
    torch = environment.python.torch
    has_rocm_torch = bool(torch and torch.hip)
    if not any(binary.has_device_code for binary in artifact.binaries):
        if problem := _explain_missing_code(package, artifact, has_rocm_torch):
            yield Finding(_NAME, "warning", problem, _reinstall_command(package, environment))
        return
    artifact = _select_libraries(artifact, environment)
    options = CheckOptions.of(environment.settings)
    loading = Loading(
        artifact,
        environment.runtime_for(artifact.needs),
        machine,
        replace(
            options, value_cache=replace(options.value_cache, read_only=True)
        ),  # doctor writes nothing.
        requested_gpus=[device.build_target for device in environment.selected],
    )
    torch_check = check_torch(loading) if has_rocm_torch else None
    checks = filter(None, (torch_check, *(check(loading) for check in _CHECKS)))
    fix = _reinstall_command(package, environment)
    failed_checks = failures(checks)
    if failed_checks:
        yield Finding(_NAME, "failed", f"{package}: {failed_checks[0].detail}", fix)
    if torch_runtime(torch) and artifact.needs.of("rocm") and not artifact.follows_torch:
        yield _import_order_warning(package, artifact, environment)

    def has_code_for(gpu: Target) -> bool:
        return not fit_of_all(artifact.in_use, gpu).lacks_code

    matches_torch = torch_check is not None and torch_check.status == "passed"
    subject = f"{package} is compatible with torch and" if matches_torch else str(package)
    code = code_finding(_NAME, subject, artifact.in_use, has_code_for, fix, environment)
    if failed_checks or code.status == "failed":
        yield code
    else:
        yield import_finding(_NAME, str(package), loading, fix) or code


def _import_order_warning(
    package: InstalledPackage, artifact: OpenArtifact, environment: Environment
) -> Finding:
    detail = (
        f"{package} does not import torch first, so it cannot use the ROCm bundled with torch: "
        "it will fail to load, or load a different ROCm"
    )
    module = artifact.linked[0].name.partition("/")[0].partition(".")[0]
    command = shell_command(environment.python.executable, "-c", f"import torch, {module}")
    return Finding(_NAME, "warning", detail, f"{command}  # use this import order in your code")


def _explain_missing_code(
    package: InstalledPackage, artifact: OpenArtifact, has_rocm_torch: bool
) -> str | None:
    """Return why a package without device code may be the wrong build, or None if it is fine."""
    if error := first_read_error(artifact.binaries):
        return f"{package}: {error}"
    if reason := only_for_windows(artifact.binaries):
        return f"{package}: {reason}"
    if not has_rocm_torch:
        return None
    if foreign := needs_of(artifact.binaries).of("other-gpus"):
        return f"{package} is built for non-AMD GPUs: it requires {format_list(foreign)}"
    if among([package.name], "companions") and "+cpu" in str(package):
        return f"{package} is built for CPU-only torch"
    return None


def _select_libraries(artifact: OpenArtifact, environment: Environment) -> OpenArtifact:
    """Mark which of a package's libraries this environment loads, and return the result.

    A package may ship one library for each HIP version, of which only one is used.
    """
    torch = environment.python.torch
    runtime = environment.runtime_for(Needs()).loads_under
    artifact = with_matching_recipe(artifact, torch, environment.settings.recipe_dirs)
    if artifact.unselected:
        return artifact
    if torch and torch.hip:
        return artifact.for_hip(*torch.hip)
    if runtime:
        options = CheckOptions.of(environment.settings)
        return UserRuntime.of(runtime, options).select_libraries(artifact)
    return artifact


def _reinstall_command(package: InstalledPackage, environment: Environment) -> str:
    """Return a command that replaces `package` with a build for the selected GPUs.

    In order of preference: reinstall torch (for packages such as torchvision), sync the project's
    dependency group for the GPU, build with hipbuild, or build from source with pip.
    """
    targets = [
        str(target) for target in dict.fromkeys(d.build_target for d in environment.selected)
    ]
    if among([package.name], "companions"):
        return environment.install_rocm_torch_command()
    project = environment.project
    sources = project.all_sources(package.name) if project else []
    groups = {source.get("group") for source in sources}
    if any(device.build_target.directory_name in groups for device in environment.selected):
        return environment.in_project(environment.sync)
    if file := recipe_named(package.name, environment.settings.recipe_dirs):
        return _build_command(file.recipe.name, package, targets, environment)
    checkout = package.checkout
    # Do not suggest pip for these: a package with the same name on PyPI could be unrelated.
    if (package.is_built_by_hipbuild or sources) and not checkout:
        argument = find_argument(package.name, environment.settings)
        if argument and Path(argument).exists() and environment.uv.directory != Path.cwd():
            argument = str(Path(argument).absolute())  # The command changes directory first.
        recipe = argument or placeholder_for(package.name)
        return _build_command(recipe, package, targets, environment)
    source = ["-e", str(checkout)] if checkout else ["--no-binary", package.name, package.name]
    flags = ["--force-reinstall", "--no-deps", "--no-cache-dir", "--no-build-isolation"]
    install = environment.pip(*flags, *source)
    with_targets = shell_command("env", "PYTORCH_ROCM_ARCH=" + ";".join(targets))
    return f"{with_targets} {install}" if targets else install


def _build_command(
    recipe: str, package: InstalledPackage, targets: list[str], environment: Environment
) -> str:
    arch = ["--arch", ",".join(targets)] if targets else []
    python = ["--python", environment.python.executable]
    fat = ["--fat"] if len(targets) > 1 else []
    build = shell_command("hipbuild", "wheel", recipe, *arch, *fat, *python)
    if not environment.project:
        return environment.in_project(f"{build}  # then run the pip command that it prints")
    use = shell_command("hipbuild", "use", package.name, *arch, "--upgrade")
    return environment.in_project(build, use, environment.sync)
