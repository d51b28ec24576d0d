"""`hipbuild recipe` and `hipbuild shell`."""

import json
import shlex
from typing import TYPE_CHECKING

import click

from hipbuild.base import events
from hipbuild.base.settings.flags import SettingFlags
from hipbuild.cli import completion, option
from hipbuild.cli.outcome import Outcome, reports
from hipbuild.cli.text import check_rows, display_path, headed_table, table

if TYPE_CHECKING:
    from typing_extensions import Unpack

    from hipbuild.recipe.model import Kind

_recipe_argument = click.argument("name", metavar="RECIPE", shell_complete=completion.recipes)


@click.group(epilog="Example: hipbuild recipe new ~/src/my-kernels")
def recipe() -> None:
    """List, show, check and create build recipes."""


@recipe.command("list", epilog="Example: hipbuild recipe list --json")
@reports
def list_(outcome: Outcome) -> None:
    """List your own recipes and the built-in ones."""
    from hipbuild.tools.authoring.show import list_recipes

    outcome.document["recipes"] = entries = list(list_recipes(option.load_settings().recipe_dirs))
    rows = [
        (", ".join([e.name, *e.aliases]), e.kind, " ".join(e.versions), e.description)
        for e in entries
    ]
    heading = ("name", "kind", "versions", "description")
    outcome.lines += headed_table(heading, rows, () if outcome.verbose else ["versions"])


@recipe.command(epilog="Example: hipbuild recipe show llama.cpp --arch gfx1100 -o rccl=true")
@_recipe_argument
@option.for_recipe
@reports
def show(
    outcome: Outcome,
    name: str,
    ref: str | None,
    source: str | None,
    options: dict[str, str],
    **flags: "Unpack[SettingFlags]",
) -> None:
    """Print a recipe, merged with the recipe that it extends.

    With --arch, conditions are evaluated and placeholders are expanded.
    """
    import tomlkit

    from hipbuild.recipe.lookup import load_recipe
    from hipbuild.tools.authoring.show import resolved_table

    settings = option.load_settings(**flags)
    file = load_recipe(name, settings.recipe_dirs)
    local = option.absolute_path(source)
    resolved = resolved_table(file, settings, ref=ref, local=local, options=options)
    outcome.document["recipe"] = resolved
    outcome.lines.append(tomlkit.dumps(resolved).rstrip())


@recipe.command(epilog="Example: hipbuild recipe check my-kernels.toml")
@_recipe_argument
@option.ref
@option.source
@option.offline
@reports
def check(
    outcome: Outcome, name: str, ref: str | None, source: str | None, offline: bool | None
) -> None:
    """Validate a recipe and test its patches.

    The patches are applied to each version that the recipe lists.
    """
    from hipbuild.checks.result import Check
    from hipbuild.recipe.lookup import load_recipe
    from hipbuild.tools.authoring.check import check_recipe

    settings = option.load_settings(offline=offline)
    file = load_recipe(name, settings.recipe_dirs)
    results = list(check_recipe(file, settings, ref=ref, local=option.absolute_path(source)))
    outcome.document["checks"] = checks = [item for item in results if isinstance(item, Check)]
    outcome.errors += (item for item in results if not isinstance(item, Check))
    outcome.lines += [display_path(file.path), *table(check_rows(checks), "  ")]


@recipe.command(epilog="Example: hipbuild recipe new ~/src/my-kernels")
@click.argument("project", default=".", type=completion.PATH)
@option.path("--output", "FILE", "Where to write the recipe. [default: NAME.toml]")
@click.option(
    "--kind",
    type=click.Choice(["wheel", "binary"]),
    help="What to build, if the project supports both.",
)
@click.option(
    "--index", metavar="NAME|URL", help="An index to search first for build requirements."
)
@option.path("--python", "PYTHON", "The Python that the sdist must support.")
@option.offline
@option.dry_run
@reports
def new(
    outcome: Outcome,
    project: str,
    output: str | None,
    kind: "Kind | None",
    index: str | None,
    python: str | None,
    offline: bool | None,
    dry_run: bool,
) -> None:
    """Generate a recipe for a project.

    PROJECT is a directory, an archive, pypi:NAME or git+URL@REF.
    """
    from hipbuild.builder.draft.commands import write_draft
    from hipbuild.builder.source.provider import FetchOptions

    settings = option.load_settings(offline=offline, python=python)
    fetching = FetchOptions.of(settings, dry_run=dry_run)
    path, text = write_draft(
        project, option.absolute_path(output), settings, fetching, kind=kind, index=index
    )
    outcome.document |= {"path": path, "text": text}
    state = "would be written" if dry_run else "written"
    outcome.lines += [text, f"# {state} to {display_path(path)}"]


@recipe.command(epilog="Example: hipbuild recipe schema > recipe.schema.json")
@reports
def schema(outcome: Outcome) -> None:
    """Print the JSON Schema of recipes, for editors."""
    from hipbuild.recipe.schema import json_schema

    outcome.document["json_schema"] = document = json_schema()
    outcome.lines.append(json.dumps(document, indent=2))


@click.command(epilog="Example: hipbuild shell llama.cpp --save-patch fix.patch")
@_recipe_argument
@click.argument("command", metavar="[-- COMMAND...]", nargs=-1)
@option.arch
@option.path(
    "--save-patch", "FILE", "Save your edits to the source as a patch, instead of opening a shell."
)
@reports
def shell(
    outcome: Outcome,
    name: str,
    command: tuple[str, ...],
    save_patch: str | None,
    arch: tuple[str, ...] | None,
) -> None:
    """Open a shell in the environment of a failed build.

    With COMMAND, run that command there instead. RECIPE can also be the name of a failed build's
    directory. hipbuild exits with the exit code of the shell or command.
    """
    from hipbuild.tools.authoring import shell as authoring

    build = authoring.find_failed_build(name, option.load_settings(arch=arch))
    outcome.document["path"] = build.project
    if command or not save_patch:
        outcome.status = authoring.open_shell(build, command, to_stderr=outcome.as_json)
    if patch := option.absolute_path(save_patch):
        outcome.document["files"] = names = authoring.save_patch(build, patch)
        outcome.lines += [
            f"# {display_path(patch)} changes {', '.join(names)}. Append this to the recipe:",
            *authoring.lines_for_recipe(build, patch),
        ]
    elif not command and build.edits().patch:
        flags = [word for gpu in arch or () for word in ("--arch", gpu)]
        save = ["hipbuild", "shell", name, *flags, "--save-patch", "fix.patch"]
        events.note(f"to keep your edits: {shlex.join(save)}")
