"""Find a recipe by its name, an alias or its path, and load it."""

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import msgspec
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from hipbuild.base import events
from hipbuild.base.errors import InputError, suggest
from hipbuild.base.paths import absolute
from hipbuild.base.toml import as_utf8, convert_strictly, read_toml
from hipbuild.recipe.extend import extended, including
from hipbuild.recipe.model import Recipe, RecipePart, Source
from hipbuild.recipe.validate import validate

_Model = TypeVar("_Model", Recipe, RecipePart)


@dataclass(frozen=True)
class RecipeFile:
    """A valid recipe, and the file that it came from."""

    path: Path
    recipe: Recipe

    def locate(self, relative: str) -> Path:
        """Return the absolute path of a file that the recipe names."""
        return absolute(relative, self.path.parent)


def built_in_dir() -> Path:
    """Return the folder of built-in recipes, in the package or at the top of a checkout."""
    package = Path(__file__).parents[1]
    installed = package / "recipes"
    return installed if installed.is_dir() else package.parents[1] / "recipes"


def is_recipe_path(asked: str) -> bool:
    """Tell whether a recipe is asked for by its path, and not by its name."""
    return "/" in asked or asked.lower().endswith(".toml")


def names_a_project(asked: str) -> bool:
    """Tell whether a project is asked for in place of a recipe. A bare word is a recipe's name."""
    if asked.startswith(("pypi:", "git+")) or asked in (".", ".."):
        return True
    is_archive = re.search(r"\.(tar(\.\w+)?|tgz|zip)$", asked)
    return "/" in asked and bool(is_archive or absolute(asked, Path.cwd()).is_dir())


def load_recipe(asked: str, user_dirs: Sequence[Path] = ()) -> RecipeFile:
    """Find a recipe by its name, an alias or its path, and load it."""
    return _load(_find(asked, Path.cwd(), user_dirs), user_dirs)


def recipe_named(name: str, user_dirs: Sequence[Path]) -> RecipeFile | None:
    """Load a recipe, or return None if there is none of that name."""
    try:
        return load_recipe(name, user_dirs)
    except InputError as error:
        if error.code != "unknown-recipe":
            raise
        return None


def known_version(recipe: Recipe, ref: str) -> Source | None:
    """Return the recipe's source for a version, tag or commit, or None if it does not list one."""
    default = recipe.source
    known = [default]
    for version, source in recipe.versions.items():
        inherited = () if source.kinds else ("git", "url", "path", "subdirectory")
        changes = {key: getattr(source, key) or getattr(default, key) for key in inherited}
        if inherited and default.pypi:
            changes["pypi"] = Requirement(default.pypi).name
        known.append(msgspec.structs.replace(source, version=version, **changes))
    for source in known:
        version = source.version or recipe.version or ""
        if ref in (version, f"v{version}", source.ref, source.commit):
            return source
    return None


def recipe_paths(user_dirs: Sequence[Path]) -> list[Path]:
    """Return the file of every recipe, in the order in which they are searched."""
    folders = (*user_dirs, built_in_dir())
    return [path for folder in folders for path in _recipes_in(folder)]


def _find(asked: str, base: Path, user_dirs: Sequence[Path], but: Sequence[Path] = ()) -> Path:
    if is_recipe_path(asked):
        return absolute(asked, base)
    known = []
    for folder in (*user_dirs, built_in_dir()):
        for name, path in _names_in([p for p in _recipes_in(folder) if p.resolve() not in but]):
            if canonicalize_name(name) == canonicalize_name(asked):
                # By an alias too, it is the user's own of that name that is meant.
                own = (each / path.name for each in user_dirs if folder not in user_dirs)
                return next((p for p in own if p.is_file() and p.resolve() not in but), path)
            known.append(name)
    if (base / f"{asked}.toml").is_file():
        known = [f"{asked}.toml"]
    project = f"./{asked}" if os.path.isdir(base / asked) else f"pypi:{asked}"  # noqa: PTH112
    raise InputError(
        "unknown-recipe",
        f"there is no recipe {asked}",
        hint=f"{suggest(asked, set(known))} (a recipe of your own is given as a path to its "
        f".toml; to build with none, write {project})",
    )


def _recipes_in(folder: Path) -> list[Path]:
    if not folder.is_dir():
        raise InputError(
            "bad-setting",
            f"recipe-dirs: {folder} is not a folder",
            hint="make it, or remove it there",
        )
    return sorted(folder.glob("[!.]*.toml"))


def _names_in(paths: Sequence[Path]) -> Iterator[tuple[str, Path]]:
    # File names first: they are known without reading anything.
    yield from ((path.stem, path) for path in paths)
    for path in paths:
        try:
            table = read_toml(path, code="bad-recipe")
        except InputError as error:
            # A typing slip must not get the user a built-in recipe in place of their own.
            yield from ((name, path) for name in _names_in_broken(path))
            events.warn(f"passing over a recipe: {error.message}")
            continue
        aliases = table.get("aliases")
        for name in (table.get("name"), *(aliases if isinstance(aliases, list) else ())):
            if isinstance(name, str):
                yield name, path


def _names_in_broken(path: Path) -> list[str]:
    """Return the name and the aliases that a file which is not valid TOML seems to state."""
    try:
        text = as_utf8(path.read_bytes()).decode(errors="replace")
    except OSError:
        return []
    top = re.split(r"(?m)^\s*\[", text)[0]
    values = re.findall(r"(?m)^\s*(?:name|aliases)\s*=\s*(\[[^]]*|[^#\n]*)", top)
    return re.findall(r"[\w.-]+", " ".join(values))


def _load(path: Path, user_dirs: Sequence[Path], extending: Sequence[Path] = ()) -> RecipeFile:
    if path.resolve() in extending:
        raise InputError("bad-recipe", f"{path} extends itself", hint="remove one `extends`")
    table = read_toml(path, code="bad-recipe")
    name = table.get("extends")
    if isinstance(name, str):
        # A recipe of the user's may have the name of the built-in one that it extends.
        chain = (*extending, path.resolve())
        base = _load(_find(name, path.parent, user_dirs, but=chain), user_dirs, chain)
        table = extended(base.recipe, base.locate, table)
    for included in _converted(table, Recipe, path).include:
        file = absolute(included, path.parent)
        table = including(_converted(read_toml(file, code="bad-recipe"), RecipePart, file), table)
    table.pop("include", None)
    recipe = _converted(table, Recipe, path)
    try:
        validate(recipe)
    except InputError as error:
        raise InputError("bad-recipe", f"{path}: {error.message}", hint=error.hint) from error
    return RecipeFile(path, recipe)


def _converted(table: dict[str, Any], model: type[_Model], path: Path) -> _Model:
    return convert_strictly(
        table, model, origin=path, code="bad-recipe", page="docs/reference/recipe-format.md"
    )
