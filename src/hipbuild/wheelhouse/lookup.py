"""From a name that a user gives to a project of the wheelhouse."""

import shlex
from collections.abc import Sequence
from pathlib import Path

from packaging.utils import canonicalize_name

from hipbuild.base.errors import InputError, MissingError, suggest
from hipbuild.recipe.lookup import is_recipe_path, load_recipe
from hipbuild.recipe.model import Kind
from hipbuild.wheelhouse.reader import Reader

_TAKEN_BY = {"wheel": "hipbuild use", "binary": "hipbuild install"}


def project_named(
    asked: str, kind: Kind, reader: Reader, recipe_dirs: Sequence[Path], arch: Sequence[str]
) -> str:
    """Find a project by its name, or by the name, an alias or the path of its recipe.

    `arch` is only for the hint that says how to build it.
    """
    projects = {name: each for name, each in reader.projects().items() if each.has_files}
    name: str = canonicalize_name(asked)
    if name not in projects:
        try:
            recipe = load_recipe(asked, recipe_dirs).recipe
        except InputError:
            if is_recipe_path(asked):
                raise
            names, built_by, hint = [name], asked, suggest(asked, projects)
            if not projects:
                hint = "name another with --wheelhouse, or fill it with `hipbuild wheel`"
        else:
            names = [canonicalize_name(each) for each in (recipe.name, *recipe.aliases)]
            built_by, targets = recipe.name, ",".join(arch) or "TARGET"
            command = shlex.join(["hipbuild", recipe.kind, asked, "--arch", targets])
            hint = f"build it first: {command}"
            if recipe.kind == kind == "wheel":
                hint = f"add --build, or {hint}"
        found: list[str] = [n for n in names if n in projects]
        found += [n for n, each in projects.items() if built_by in each.recipes]
        if not found:
            message = f"the wheelhouse {reader} has no {asked}"
            raise MissingError("unknown-artifact", message, hint=hint)
        name = found[0]
    check_kind(name, projects[name].kind, kind)
    return name


def check_kind(name: str, actual: Kind, wanted: Kind) -> None:
    """Refuse a wheel where a program is wanted, and a program where a wheel is."""
    if actual != wanted:
        raise InputError(
            "wrong-kind",
            f"{name} is a {actual}, and `{_TAKEN_BY[wanted]}` does not take that",
            hint=f"get it with: {_TAKEN_BY[actual]} {name}",
        )
