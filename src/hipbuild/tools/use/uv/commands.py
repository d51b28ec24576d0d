"""Build the `uv sync` and `uv export` commands that select a project's packages for AMD GPUs."""

import os
import shlex
from pathlib import Path

from hipbuild.gpu.targets.target import Target
from hipbuild.tools.use.uv.place import Place
from hipbuild.tools.use.uv.pyproject import Pyproject, matches
from hipbuild.tools.use.uv.undo import noted_names

# pip crashes on an index that is a relative path. It expands the variable itself.
_MAKE_ABSOLUTE = r"s|-url ([^/:][^:]*)$|-url file://${PWD}/\1|"


def sync_commands(project: Pyproject) -> list[str]:
    """Return the `uv sync` commands that install a project's packages for AMD GPUs.

    There is one command, unless the project has a dependency group per GPU target. Then there is
    one per target, with the default target first.
    """
    targets = project.target_groups
    return [sync_command(project, target) for target in targets] or [sync_command(project, None)]


def sync_command(
    project: Pyproject, target: Target | None, *, in_project_directory: bool = False
) -> str:
    """Return the `uv sync` command that installs a project for one GPU target, or its default.

    With `in_project_directory`, the command assumes that it runs in the project's directory, and
    always installs into the project's usual venv.
    """
    if project.is_script:
        return shlex.join(["uv", "sync", "--script", os.path.relpath(project.file)])
    arguments = ["uv", "sync"]
    defaults = _default_groups(project)
    if not (in_project_directory or Path.cwd().is_relative_to(project.directory)):
        arguments += ["--project", os.path.relpath(project.directory)]
    place = project.place.part
    for group in defaults:
        if _exclude_each_other(project, place, Place(group=group)):
            arguments += ["--no-group", group]
    if place.group not in defaults:
        arguments += place.flags
    if not place.is_optional:
        arguments += _flags_for_optional_wheels(project, defaults)
    if target and target.directory_name not in defaults:
        default = project.target_groups[0].directory_name
        arguments += ["--no-group", default, "--group", target.directory_name]
        if not in_project_directory:
            arguments.insert(0, f"UV_PROJECT_ENVIRONMENT=.venv-{target.directory_name}")
    return shlex.join(arguments)


def export_command(project: Pyproject) -> str:
    """Return a `uv export` command that writes the project's ROCm packages to requirements.txt."""
    command = sync_command(project, None).replace("uv sync", "uv export", 1)
    # pip requires hashes for all packages or for none, and AMD's indexes do not provide them.
    command += " --emit-index-url --emit-find-links --no-emit-project --no-hashes"
    urls = (str(index.get("url")) for index in project.setting("index", []))
    if all(os.path.isabs(url) or "://" in url for url in urls):  # noqa: PTH117
        return f"{command} -o requirements.txt"
    return f"{command} | sed -E {shlex.quote(_MAKE_ABSOLUTE)} > requirements.txt"


def _flags_for_optional_wheels(project: Pyproject, default_groups: list[str]) -> list[str]:
    """Return the --extra and --group flags needed to install every package that `use` added."""
    always = {Place(), *(Place(group=name) for name in default_groups)}
    needed: dict[Place, None] = {}
    for name in noted_names(project):
        places = [place for place, entries in project.lists() if any(matches(entries, name))]
        if places and always.isdisjoint(places) and places[0] in project.optional_places:
            needed[places[0]] = None
    return [argument for place in needed for argument in place.flags]


def _default_groups(project: Pyproject) -> list[str]:
    defaults = project.setting("default-groups", ["dev"])
    return list(project.groups if defaults == "all" else defaults)


def _exclude_each_other(project: Pyproject, one: Place, other: Place) -> bool:
    conflicts = (
        set(map(Place.of_source, conflict)) for conflict in project.root.setting("conflicts", [])
    )
    other = Place.of_source(other.keys)
    return (
        one != other and one.is_optional and any({one, other} <= conflict for conflict in conflicts)
    )
