"""Find a recipe by its name, an alias or its path, and load it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from packaging.utils import canonicalize_name

from hipbuild.config import absolute
from hipbuild.documents import convert_strictly, read_toml
from hipbuild.errors import InputError, suggest
from hipbuild.recipe.model import Recipe
from hipbuild.recipe.validate import validate


@dataclass(frozen=True)
class RecipeFile:
    path: Path
    recipe: Recipe

    def locate(self, relative: str) -> Path:
        return absolute(relative, self.path.parent)


def built_in_dir() -> Path:
    """Inside the installed package or, for an editable install, at the top of the checkout."""
    package = Path(__file__).parents[1]
    installed = package / "recipes"
    return installed if installed.is_dir() else package.parents[1] / "recipes"


def load_recipe(asked: str, user_dirs: Sequence[Path] = ()) -> RecipeFile:
    if "/" in asked or asked.lower().endswith(".toml"):
        return _load(absolute(asked, Path.cwd()))
    known = []
    for folder in (*user_dirs, built_in_dir()):
        for name, path in _names_in(folder):
            if canonicalize_name(name) == canonicalize_name(asked):
                return _load(path)
            known.append(name)
    if Path(f"{asked}.toml").is_file():
        known = [f"{asked}.toml"]
    raise InputError(
        "unknown-recipe",
        f"there is no recipe {asked}",
        hint=f"{suggest(asked, set(known))} (a recipe of your own is given as a path to its .toml)",
    )


def _names_in(folder: Path) -> Iterator[tuple[str, Path]]:
    """File names first: they are known without reading anything."""
    if not folder.is_dir():
        raise InputError(
            "bad-setting",
            f"recipe-dirs: {folder} is not a folder",
            hint="make it, or remove it there",
        )
    paths = sorted(folder.glob("[!.]*.toml"))
    yield from ((path.stem, path) for path in paths)
    for path in paths:
        table = read_toml(path, code="bad-recipe")
        aliases = table.get("aliases")
        for name in (table.get("name"), *(aliases if isinstance(aliases, list) else ())):
            if isinstance(name, str):
                yield name, path


def _load(path: Path) -> RecipeFile:
    table = read_toml(path, code="bad-recipe")
    recipe = convert_strictly(table, Recipe, origin=path, code="bad-recipe", page="docs/recipes.md")
    try:
        validate(recipe)
    except InputError as error:
        raise InputError("bad-recipe", f"{path}: {error.message}", hint=error.hint) from error
    return RecipeFile(path, recipe)
