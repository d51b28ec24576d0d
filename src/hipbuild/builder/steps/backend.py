"""The wheel steps: install the build requirements, and run the project's PEP 517 backend."""

import json
import re
import shlex
import sys
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from build import BuildBackendException, BuildException, ProjectBuilder, TypoWarning
from packaging.requirements import InvalidRequirement, Requirement
from pyproject_hooks import BuildBackendWarning

from hipbuild.base import events
from hipbuild.base.errors import BuildError, HipbuildError
from hipbuild.builder.plan.model import Plan
from hipbuild.builder.plan.requirements import Resolver
from hipbuild.builder.steps.bytecode import restore_bytecode, save_bytecode
from hipbuild.builder.steps.environment import BuildEnvironment
from hipbuild.builder.steps.gpu_tools import install_fake_cuda, show_targets_to_torch
from hipbuild.recipe.placeholders import expand
from hipbuild.rocm.torch.packages import accepts_torch, asks_for_torch
from hipbuild.rocm.torch.view import link_torch

# The command that runs a hook reads a temporary file, so `hipbuild shell` reruns this instead.
_REBUILD_SCRIPT = (
    "import build, json, sys; _, project, python, directory, config = sys.argv; "
    "print(build.ProjectBuilder(project, python).build('wheel', directory, json.loads(config)))"
)


def install_requirements(environment: BuildEnvironment) -> None:
    """Install the build requirements, and link torch into the venv if the recipe needs it."""
    plan = environment.plan
    if plan.torch and plan.machine.torch_view:
        # A .pth file puts torch after the build requirements. Its path is relative to
        # site-packages.
        site = environment.site_packages
        link_torch(site / "hipbuild-torch", plan.torch.directory, plan.machine.torch_view)
        (site / "hipbuild-torch.pth").write_text("hipbuild-torch\n")
        show_targets_to_torch(plan.targets, site)
    if plan.recipe.wheel.fake_cuda:
        install_fake_cuda(environment.workspace / "cuda")
    with _hooks(environment, "preparing the wheel") as hooks:
        requires = {*hooks.build_system_requires, *plan.recipe.wheel.requires}
    _warn_if_torch_mismatch(requires, plan)
    _install(environment, _without_torch(requires, plan))


def download_requirements(plan: Plan, project: Path, resolver: Resolver) -> None:
    """Prefetch a wheel's build requirements. Errors are ignored, and reported by a later step."""
    if plan.recipe.kind != "wheel":
        return
    with (
        suppress(BuildException, HipbuildError),
        resolver.settings.temporary_directory() as temp_dir,
    ):
        requires = {*ProjectBuilder(project).build_system_requires, *plan.recipe.wheel.requires}
        resolver.uv.make_venv(temp_dir / "venv", plan.machine.python.executable)
        resolver.install(resolver.pin(_without_torch(requires, plan)), temp_dir / "venv/bin/python")


def install_further_requirements(environment: BuildEnvironment) -> None:
    """Install the requirements from the backend's `get_requires_for_build_wheel` hook."""
    with _hooks(environment, "preparing the wheel") as hooks:
        requires = hooks.get_requires_for_build("wheel", _config(environment))
    _warn_if_torch_mismatch(requires - hooks.build_system_requires, environment.plan)
    additional = _without_torch(requires, environment.plan)
    earlier = environment.output.requirements.asked
    if additional.difference(earlier):
        _install(environment, additional.union(earlier))


def build_wheel(environment: BuildEnvironment) -> None:
    """Run the backend's `build_wheel` hook."""
    with _hooks(environment, "building the wheel") as hooks:
        wheel = hooks.build("wheel", environment.workspace / "dist", _config(environment))
    environment.output.wheel = Path(wheel)
    save_bytecode(environment)


def _without_torch(requirements: Iterable[str], plan: Plan) -> set[str]:
    # torch from the index would be a CUDA build, and would shadow the user's ROCm torch.
    return {text for text in requirements if not (plan.torch and asks_for_torch(text))}


def _warn_if_torch_mismatch(requirements: Iterable[str], plan: Plan) -> None:
    """Warn if the project's build requirements exclude the torch version being built against."""
    if not plan.torch:
        return
    python = {"python_version": "{}.{}".format(*plan.machine.python.version)}
    for text in sorted(filter(asks_for_torch, requirements)):
        with suppress(InvalidRequirement):
            requirement = Requirement(text)
            applies = not requirement.marker or requirement.marker.evaluate(python)
            if applies and not accepts_torch(requirement, plan.torch.version):
                events.warn(
                    f"{plan.recipe.name} requires torch{requirement.specifier} to build, but is "
                    f"being built with torch {plan.torch.version}. If that fails, select another "
                    f"torch with --torch or --python, or another version of {plan.recipe.name}"
                )


def _install(environment: BuildEnvironment, requirements: Iterable[str]) -> None:
    pinned = environment.resolver.pin(requirements)
    environment.resolver.install(pinned, environment.python)
    environment.output.requirements = pinned
    restore_bytecode(environment)


def _config(environment: BuildEnvironment) -> dict[str, str]:
    settings = environment.plan.recipe.wheel.config_settings
    return {name: expand(text, environment.placeholders) for name, text in settings.items()}


@contextmanager
def _hooks(environment: BuildEnvironment, title: str) -> Iterator[ProjectBuilder]:
    # Users cannot act on a project's deprecations. catch_warnings is not thread-safe.
    for category in (TypoWarning, BuildBackendWarning):
        warnings.filterwarnings("ignore", category=category)

    project, python = environment.project, str(environment.python)
    variables = _variables(environment)
    arguments = [project, python, environment.workspace / "dist", json.dumps(_config(environment))]
    repeat = [sys.executable, "-I", "-c", _REBUILD_SCRIPT, *map(str, arguments)]

    def runner(
        cmd: Sequence[str], cwd: str | None = None, extra_environ: Mapping[str, str] | None = None
    ) -> None:
        env = {**variables, **(extra_environ or {})}
        environment.run(title, cmd, env, cwd=Path(cwd or project), repeat=repeat)

    try:
        yield ProjectBuilder(project, python, runner)
    except (BuildException, BuildBackendException) as error:
        cause = getattr(error, "exception", None)
        if isinstance(cause, BuildError):
            raise cause from None
        raise BuildError(
            "build-failed",
            f"failed to build a wheel for {environment.plan.recipe.name}: {error}",
            hint=f"check [build-system] in its pyproject.toml; the source is kept in {project}",
        ) from error


def _variables(environment: BuildEnvironment) -> dict[str, str]:
    step = environment.plan.recipe.wheel
    variables = environment.variables(step)
    if step.fake_cuda:
        toolkit = environment.workspace / "cuda"
        variables["CUDA_HOME"] = variables["HIPBUILD_FAKE_CUDA"] = str(toolkit)
        variables["PATH"] = f"{toolkit / 'bin'}:{variables['PATH']}"
    # Quote only where needed: many setup.py files split CMAKE_ARGS on spaces and ignore quotes.
    arguments = [
        shlex.quote(define) if re.search(r"""[\s'"\\]""", define) else define
        for define in environment.defines(step)
    ]
    variables["CMAKE_ARGS"] = " ".join([*arguments, variables.get("CMAKE_ARGS", "")]).strip()
    return variables
