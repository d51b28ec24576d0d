"""The build steps, in their order: CMake, make, and then the wheel or the archive."""

from pathlib import Path

from hipbuild import events
from hipbuild.builder.backend import Backend
from hipbuild.builder.binary_package import package_binary
from hipbuild.builder.environment import BuildEnvironment
from hipbuild.builder.isolation import must_cut_network
from hipbuild.builder.launcher_choice import launcher_for
from hipbuild.builder.packaged import Packaged
from hipbuild.builder.parallelism import Budget
from hipbuild.builder.plan import Plan
from hipbuild.builder.requirements import Pinned, Resolver
from hipbuild.builder.wheel_package import package_wheel
from hipbuild.builder.workspace import Workspace
from hipbuild.config import Settings
from hipbuild.errors import BuildError
from hipbuild.programs import bundled
from hipbuild.recipe import CMakeStep, MakeStep, expand
from hipbuild.toolchain import Toolchain, try_kernel


def prepare_build(
    plan: Plan, workspace: Workspace, settings: Settings, budget: Budget | None
) -> BuildEnvironment:
    """The patched source and the toolchain. With no `budget`, nothing is to be compiled."""
    workspace.reset()
    project = plan.source.prepare(workspace / "source", plan.recipe, plan.patches)
    toolchain = _prepare_toolchain(plan, workspace, settings)
    launcher = None
    if budget:
        launcher = launcher_for(plan, workspace, project, toolchain, settings, budget)
    return BuildEnvironment(
        plan=plan,
        workspace=workspace,
        project=project,
        toolchain=toolchain,
        jobs=budget.jobs if budget else 1,
        cuts_network=must_cut_network(settings),
        launcher=launcher,
    )


def fetch_requirements(environment: BuildEnvironment, resolver: Resolver) -> Pinned:
    """All that a build would install, as far as its backend tells before anything is compiled."""
    plan = environment.plan
    if plan.recipe.kind != "wheel":
        return Pinned()
    resolver.uv.make_venv(environment.workspace / "venv", plan.interpreter.executable)
    backend = Backend(environment, resolver)
    pinned = backend.install_requirements()
    try:
        return backend.install_further_requirements(pinned)
    except BuildError:
        if not (plan.recipe.cmake or plan.recipe.make):
            raise
    events.note("its backend names further requirements only once CMake or make has run")
    return pinned


def build_and_package(environment: BuildEnvironment, resolver: Resolver) -> tuple[Packaged, Pinned]:
    plan, workspace = environment.plan, environment.workspace
    events.note(f"building with {environment.jobs} job(s); log: {workspace.log_file}")
    resolver.uv.make_venv(workspace / "venv", plan.interpreter.executable)
    backend = Backend(environment, resolver) if plan.recipe.kind == "wheel" else None
    pinned = backend.install_requirements() if backend else Pinned()
    if plan.recipe.cmake:
        _run_cmake(environment, plan.recipe.cmake)
    if plan.recipe.make:
        _run_make(environment, plan.recipe.make)
    wheel, pinned = backend.build(pinned) if backend else (None, pinned)
    made = package_wheel(wheel, environment, pinned) if wheel else package_binary(environment)
    if (launcher := environment.launcher) and (summary := launcher.summary()):
        events.note(summary)
        with workspace.log_file.open("a", encoding="utf-8") as log:
            log.writelines(f"launcher: {line}\n" for line in launcher.journal())
    return made, pinned


def _prepare_toolchain(plan: Plan, workspace: Workspace, settings: Settings) -> Toolchain | None:
    """The compiler is tried before the components, which are far larger, are downloaded."""
    if not (plan.toolchain and plan.host):
        return None
    candidate = plan.toolchain.candidate
    try_kernel(candidate.provide(()), plan.host, plan.targets, plan.passed_on, settings.memo)
    return candidate.view(plan.recipe.requires.components, workspace.plain_root / "toolchain")


def _run_cmake(environment: BuildEnvironment, step: CMakeStep) -> None:
    cmake, build_dir = bundled("cmake"), environment.workspace / "build"
    variables, recipe = environment.variables(step), environment.plan.recipe
    layout = [f"-DCMAKE_INSTALL_PREFIX={environment.nominal_prefix}", "-DCMAKE_INSTALL_LIBDIR=lib"]
    configure: list[str | Path] = [
        *(cmake, "-S", environment.project, "-B", build_dir, "-Wno-unused-cli"),
        "-DCMAKE_BUILD_TYPE=Release",
        *(f"-D{name}_EXECUTABLE={environment.python}" for name in ("Python", "Python3")),
        *(layout if recipe.kind == "binary" else ()),
        *environment.defines(step),
    ]
    environment.run("configuring", configure, variables)
    environment.run("compiling", [cmake, "--build", build_dir], variables)


def _run_make(environment: BuildEnvironment, step: MakeStep) -> None:
    # make would expand a `$` in an option's value. One in the recipe's own text is meant for it.
    values = {
        name: text.replace("$", "$$") for name, text in environment.placeholders_for(step).items()
    }
    settings = [f"{name}={expand(value, values)}" for name, value in step.variables.items()]
    command = ["make", "-C", step.directory or ".", *settings]
    variables = environment.variables(step)
    # One after the other: with several jobs, `install` would not wait for `all`.
    for goal in step.goals or [None]:
        environment.run(f"make {goal or ''}".strip(), [*command, *filter(None, [goal])], variables)
