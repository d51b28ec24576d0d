"""The steps of a build, in order."""

from collections.abc import Callable

from hipbuild.base import events
from hipbuild.base.errors import BuildError
from hipbuild.base.wording import pluralize
from hipbuild.builder.steps.backend import (
    build_wheel,
    install_further_requirements,
    install_requirements,
)
from hipbuild.builder.steps.cmake import install_with_cmake, run_cmake
from hipbuild.builder.steps.cuda_layer import install_cuda_layer
from hipbuild.builder.steps.downloads import reject_unpinned_downloads
from hipbuild.builder.steps.environment import BuildEnvironment
from hipbuild.builder.steps.make import run_make
from hipbuild.recipe.resolve import Resolved

_Step = Callable[[BuildEnvironment], None]


def _steps_of(recipe: Resolved) -> list[_Step]:
    """Return a recipe's steps, in order."""
    compiling = _compiling_steps_of(recipe)
    if recipe.kind == "wheel":
        # Query the backend only after compiling, since a setup.py may need the compiled files.
        return [install_requirements, *compiling, install_further_requirements, build_wheel]
    if recipe.cmake and not recipe.binary.files:
        return [*compiling, install_with_cmake]
    return compiling


def _compiling_steps_of(recipe: Resolved) -> list[_Step]:
    return [step for table, step in ((recipe.cmake, run_cmake), (recipe.make, run_make)) if table]


def run_steps(environment: BuildEnvironment) -> None:
    """Run each step that the recipe has, and leave the results in `environment.output`."""
    log_file, launcher = environment.workspace.log_file, environment.launcher
    events.note(f"building with {pluralize(environment.jobs, 'job')}; log: {log_file}")
    environment.make_venv()
    install_cuda_layer(environment)
    for step in _steps_of(environment.plan.recipe):
        step(environment)
        reject_unpinned_downloads(environment.workspace)
    summary = launcher.summary() if launcher else None
    if launcher and summary:
        events.info(summary)
        with log_file.open("a", encoding="utf-8") as log:
            log.writelines(f"launcher: {line}\n" for line in launcher.journal())


def fetch_requirements(environment: BuildEnvironment, *, compiles: bool) -> bool:
    """Install a wheel's build requirements, and return whether all of them could be determined.

    Some backends report further requirements only after CMake or make has run. Those steps are run
    only if `compiles` is true.
    """
    recipe = environment.plan.recipe
    if recipe.kind != "wheel":
        return True
    environment.make_venv()
    install_requirements(environment)
    if compiles:
        for step in _compiling_steps_of(recipe):
            step(environment)
    try:
        install_further_requirements(environment)
    except BuildError:
        if compiles or not _compiling_steps_of(recipe):
            raise
        return False
    return True
