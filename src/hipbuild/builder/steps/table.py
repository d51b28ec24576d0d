"""The steps of a build, in their order."""

from collections.abc import Callable
from dataclasses import dataclass

from hipbuild.base import events
from hipbuild.base.errors import BuildError
from hipbuild.builder.steps.backend import (
    build_wheel,
    install_further_requirements,
    install_requirements,
)
from hipbuild.builder.steps.cmake import install_with_cmake, run_cmake
from hipbuild.builder.steps.downloads import refuse_moving_downloads
from hipbuild.builder.steps.environment import BuildEnvironment, BuildOutput
from hipbuild.builder.steps.make import run_make
from hipbuild.recipe.resolve import Resolved


@dataclass(frozen=True)
class _StepRow:
    """One step: whether a recipe has it, and what it does."""

    applies: Callable[[Resolved], object]
    run: Callable[[BuildEnvironment], None]


def _is_wheel(recipe: Resolved) -> bool:
    return recipe.kind == "wheel"


def _is_installed_by_cmake(recipe: Resolved) -> bool:
    return recipe.kind == "binary" and bool(recipe.cmake) and not recipe.binary.files


_COMPILING_STEPS = (
    _StepRow(lambda recipe: recipe.cmake, run_cmake),
    _StepRow(lambda recipe: recipe.make, run_make),
)
_STEPS = (
    _StepRow(_is_wheel, install_requirements),
    *_COMPILING_STEPS,
    # The backend is asked for more only now: a setup.py may insist on what CMake built.
    _StepRow(_is_wheel, install_further_requirements),
    _StepRow(_is_wheel, build_wheel),
    _StepRow(_is_installed_by_cmake, install_with_cmake),
)


def run_steps(environment: BuildEnvironment) -> BuildOutput:
    """Run each step that the recipe has, and return what they made."""
    log_file, launcher = environment.workspace.log_file, environment.launcher
    events.note(f"building with {environment.jobs} job(s); log: {log_file}")
    environment.make_venv()
    for step in _STEPS:
        if step.applies(environment.plan.recipe):
            step.run(environment)
            refuse_moving_downloads(environment.workspace)
    summary = launcher.summary() if launcher else None
    if launcher and summary:
        events.note(summary)
        with log_file.open("a", encoding="utf-8") as log:
            log.writelines(f"launcher: {line}\n" for line in launcher.journal())
    return environment.output


def fetch_requirements(environment: BuildEnvironment, *, compiles: bool) -> bool:
    """Install all that a build would. Return False if only a compile would show all of that."""
    recipe = environment.plan.recipe
    if not _is_wheel(recipe):
        return True
    environment.make_venv()
    install_requirements(environment)
    for step in _COMPILING_STEPS:
        if compiles and step.applies(recipe):
            step.run(environment)
    try:
        install_further_requirements(environment)
    except BuildError:
        if compiles or not any(step.applies(recipe) for step in _COMPILING_STEPS):
            raise
        return False
    return True
