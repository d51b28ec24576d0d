"""The make step."""

from hipbuild.builder.steps.environment import BuildEnvironment
from hipbuild.recipe.placeholders import expand


def run_make(environment: BuildEnvironment) -> None:
    """Run make for each of the recipe's goals."""
    step = environment.plan.recipe.make
    assert step
    # Escape `$` in placeholder values. A `$` written in the recipe itself is for make to expand.
    placeholders = environment.placeholders_for(step)
    values = {name: text.replace("$", "$$") for name, text in placeholders.items()}
    settings = [f"{name}={expand(value, values)}" for name, value in step.variables.items()]
    command = ["make", "-C", step.directory or ".", *settings]
    variables = environment.variables(step)
    if not step.goals:
        environment.run("make", command, variables)
    # Run the goals one at a time: with -j, `install` would not wait for `all`.
    for goal in step.goals:
        environment.run(f"make {goal}", [*command, goal], variables)
