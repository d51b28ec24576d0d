"""The build steps, in their order: CMake, then the project's PEP 517 backend."""

import re
import shlex
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from hipbuild import events
from hipbuild.builder.environment import BuildEnvironment
from hipbuild.builder.log import run_step
from hipbuild.builder.parallelism import count_jobs
from hipbuild.builder.plan import Plan
from hipbuild.builder.requirements import Pinned, Resolver
from hipbuild.builder.workspace import Workspace
from hipbuild.config import Settings
from hipbuild.errors import BuildError
from hipbuild.programs import bundled
from hipbuild.recipe import CMakeStep, expand
from hipbuild.toolchain import Toolchain, try_kernel

if TYPE_CHECKING:
    from build import ProjectBuilder


def prepare_build(plan: Plan, workspace: Workspace, settings: Settings) -> BuildEnvironment:
    """The patched source and the toolchain. What can fail quickly comes first."""
    workspace.reset()
    return BuildEnvironment(
        plan=plan,
        workspace=workspace,
        project=plan.source.prepare(workspace / "source", plan.recipe.clean, plan.patches),
        toolchain=_prepare_toolchain(plan, settings),
        jobs=settings.jobs or count_jobs(plan.source.recipe.job_memory_gb),
    )


def build_wheel(environment: BuildEnvironment, resolver: Resolver) -> tuple[Path, Pinned]:
    """Return the wheel as its backend made it."""
    from build import BuildBackendException, BuildException

    events.note(f"building with {environment.jobs} job(s); log: {environment.workspace.log_file}")
    try:
        return _run_steps(environment, resolver)
    except (BuildException, BuildBackendException) as error:
        if isinstance(cause := getattr(error, "exception", None), BuildError):
            raise cause from None
        raise BuildError(
            "build-failed",
            f"{environment.plan.recipe.name} cannot be built as a wheel: {error}",
            hint="check [build-system] in its pyproject.toml; "
            f"the tree is kept in {environment.project}",
        ) from error


def _prepare_toolchain(plan: Plan, settings: Settings) -> Toolchain | None:
    """The compiler is tried before the components, which are far larger, are downloaded."""
    if not (plan.toolchain and plan.host):
        return None
    candidate = plan.toolchain.candidate
    try_kernel(candidate.provide(()), plan.host, plan.targets, plan.passed_on, settings.memo)
    return candidate.provide(plan.recipe.requires.components)


def _run_steps(environment: BuildEnvironment, resolver: Resolver) -> tuple[Path, Pinned]:
    plan, workspace = environment.plan, environment.workspace
    backend = _backend(environment, "preparing the wheel")
    resolver.uv.make_venv(workspace / "venv", plan.interpreter.executable)
    if plan.torch:
        _lend_packages(environment)
    pinned = resolver.pin(_to_install(backend.build_system_requires, plan))
    resolver.install(pinned, environment.python)
    if plan.recipe.cmake:
        _run_cmake(environment, plan.recipe.cmake)
    config = {
        name: expand(value, environment.placeholders)
        for name, value in plan.recipe.wheel.config_settings.items()
    }
    # Only now: a setup.py may insist on what CMake has just built.
    if more := _to_install(backend.get_requires_for_build("wheel", config), plan) - {*pinned.asked}:
        pinned = resolver.pin({*pinned.asked, *more})
        resolver.install(pinned, environment.python)
    wheel = _backend(environment, "building the wheel").build("wheel", workspace / "dist", config)
    return Path(wheel), pinned


def _lend_packages(environment: BuildEnvironment) -> None:
    """torch needs its neighbours. They come after the build's own requirements."""
    folders = (f for f in environment.plan.interpreter.path if Path(f).is_dir())
    (environment.site_packages / "hipbuild-torch.pth").write_text("\n".join(folders))


def _to_install(requirements: Iterable[str], plan: Plan) -> set[str]:
    """The index's torch would be a CUDA build, and would hide the one to build against."""
    is_torch = re.compile(r"\s*torch(?![\w.-])", re.IGNORECASE).match
    return {text for text in requirements if not (plan.torch and is_torch(text))}


def _run_cmake(environment: BuildEnvironment, step: CMakeStep) -> None:
    cmake, build_dir = bundled("cmake"), environment.workspace / "build"
    commands: dict[str, list[str | Path]] = {
        "configuring": [
            *(cmake, "-S", environment.project, "-B", build_dir, "--no-warn-unused-cli"),
            "-DCMAKE_BUILD_TYPE=Release",
            *(f"-D{name}_EXECUTABLE={environment.python}" for name in ("Python", "Python3")),
            *environment.defines(step),
        ],
        "compiling": [cmake, "--build", build_dir],
    }
    for title, command in commands.items():
        run_step(
            title,
            command,
            cwd=environment.project,
            env=environment.variables(step),
            log_file=environment.workspace.log_file,
        )


def _backend(environment: BuildEnvironment, title: str) -> "ProjectBuilder":
    from build import ProjectBuilder

    step = environment.plan.recipe.wheel
    variables = environment.variables(step)
    # Quoted only where needed: many a setup.py splits CMAKE_ARGS at spaces and knows no quotes.
    words = [
        shlex.quote(d) if re.search(r"""[\s'"\\]""", d) else d for d in environment.defines(step)
    ]
    variables["CMAKE_ARGS"] = " ".join([*words, variables.get("CMAKE_ARGS", "")]).strip()

    def runner(
        cmd: Sequence[str], cwd: str | None = None, extra_environ: Mapping[str, str] | None = None
    ) -> None:
        run_step(
            title,
            cmd,
            cwd=Path(cwd or environment.project),
            env={**variables, **(extra_environ or {})},
            log_file=environment.workspace.log_file,
        )

    return ProjectBuilder(environment.project, str(environment.python), runner)
